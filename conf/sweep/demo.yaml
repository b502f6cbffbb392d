# What runs when no model is named.
name: demo
matrix:
  model: mlp
  backend: [litert, onnxruntime]
  threads: [1, 2]
