"""The node: it takes a cohort from an executor, has the passes measure it on a target, and returns the rows.

`node.Node` is the entrance. `fitting` and `preparing` get each case ready, `cohort` leads them through the passes, in
parts if `crowding` says so, and `summary` and `records` make the rows of the commit.
"""
