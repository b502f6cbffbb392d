"""TensorFlow's two benchmark_model tools: their flags, the lines that they print, and their logs."""

from typing import Literal

Tool = Literal["tflite", "tensorflow"]
"""The tool for .tflite files, and the one for frozen graphs. Each is also the name of its protocol."""
