"""TensorFlow Lite files, read and written without a runtime."""
