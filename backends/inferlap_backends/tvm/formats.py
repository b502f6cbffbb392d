"""The kind of model file that only TVM runs."""

from inferlap.graph import Format

LIBRARY = Format("tvm-library", "a library compiled by TVM", (".so",))
