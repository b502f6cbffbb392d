"""Reads and writes TensorFlow's graphs without importing its Python package, which takes seconds.

`files` parses a file, `nodes` inlines its function calls, and `pruning` keeps the part that a case runs. `specs`
describes that part's inputs, `shapes` and `costs` size its nodes, and `reader` makes an `inferlap.graph.Graph` of it.
"""
