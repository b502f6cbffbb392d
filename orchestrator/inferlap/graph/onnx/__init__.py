"""ONNX files. Reading one does not import the onnx package, which alone takes about a second."""
