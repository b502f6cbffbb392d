"""The target for a device without Python: a small C program runs the rounds, and the node does all the rest.

`target.NativeTarget` is the entrance. It has `build` compile the sources in `c`, and `libraries` send the runtimes.
`lines` talks to the program. `trials` words each trial for it, and turns its answers into a round's events. `machine`
reads the device's facts from copies of its files, to which `android` adds what only a phone's services tell.
"""
