"""Reads and writes TensorFlow Lite files without a runtime.

`flatbuffer` and `schema` decode the file for `reader`. `operators` and `layers` hold the operators' rules.
"""
