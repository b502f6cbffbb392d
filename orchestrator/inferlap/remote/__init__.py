"""Boards and phones, as the node that they are plugged into sees them.

`opening.open_target` is the entrance. A `devices.Device` is reached by `ssh` or `adb`, which gives a `shell.Shell` on
it. The shell receives the files, and then becomes the program that runs the rounds. That is `target.serving` where the
device has Python, and `python.PythonTarget` is its other end. Elsewhere it is the C program of `native`.
"""
