# LiteRT, the successor of TensorFlow Lite's runtime.
name: litert
