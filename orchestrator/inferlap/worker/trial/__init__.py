"""What runs in a fork server and in its trials, and the values that they send to the node.

It may run in another environment, so it imports only the standard library, numpy and the light parts of inferlap.
"""
