"""Stands in for TensorFlow's two benchmark_model tools: takes their flags, prints their lines, reads their logs."""

from typing import Literal

Tool = Literal["tflite", "tensorflow"]
"""The tool for .tflite files, and the one for frozen graphs. Each is also the name of its protocol."""
