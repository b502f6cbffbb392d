"""The machine that runs the trials, and the seam between it and the node that decides what to run.

`base.Target` is the seam, and `rounds` holds the values that cross it. `local` is the target that is this machine.
Everything in this package needs only the standard library, numpy and a runtime, on Python 3.10 or later, so that it can
be sent to a board as it is.
"""
