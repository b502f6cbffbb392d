"""Times the kernels of any OpenCL program, with a layer for the OpenCL loader and a reader of its file."""

from inferlap_backends.opencl.layer import SOURCE, layer_for, layer_variables, traced_environment
from inferlap_backends.opencl.records import Command, NotATrace, Trace, read_trace

__all__ = [
    "SOURCE",
    "Command",
    "NotATrace",
    "Trace",
    "layer_for",
    "layer_variables",
    "read_trace",
    "traced_environment",
]
