"""The user's own values: pictures, recordings and arrays, decoded on the node and arranged for a model's input.

A board has only numpy and a phone not even that, so no file reaches a target before it has become an array here.
"""
