"""Reads and writes ONNX files. Reading one does not import the onnx package, which alone takes about a second.

`wire`, `schema`, `files` and `tensors` decode the file for `reader`. `operators`, `layers`, `movement` and `contrib`
hold the operators' rules.
"""
