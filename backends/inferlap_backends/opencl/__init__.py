"""Kernel times of any OpenCL program: a layer for the OpenCL loader, and the reader of the file that it writes."""

from inferlap_backends.opencl.layer import SOURCE, traced_environment
from inferlap_backends.opencl.records import Command, NotATrace, Trace, read_trace

__all__ = ["SOURCE", "Command", "NotATrace", "Trace", "read_trace", "traced_environment"]
