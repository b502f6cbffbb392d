"""What passes and loops are made of: their two contracts, the cases that they get, and the rounds that they ask for.

Nothing here touches a process or the kernel's files. It asks a target, and turns what comes back into figures.
"""
