# ONNX Runtime.
name: onnxruntime
