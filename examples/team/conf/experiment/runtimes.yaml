# @package _global_
backend: [litert, onnxruntime]
