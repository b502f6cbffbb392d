# The path of a file starts from this folder, as in ../../models/keywords.tflite.
path: mlp
name: keywords
budget:
  p99_us: 100ms
