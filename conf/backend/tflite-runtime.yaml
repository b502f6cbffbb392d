# The old tflite-runtime package. It needs an environment of its own: give backend.python.
name: tflite-runtime
