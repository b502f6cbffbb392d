"""Why a test may not run, and reading a row's warnings."""

import os
import shutil

import pytest

from inferlap import plugins


def missing(what):
    """Software or data that `.ci/run` provides: a skip for users, a failure there."""
    if os.environ.get("INFERLAP_TEST_ALL"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def missing_hardware(what):
    pytest.skip(f"needs hardware: {what}")


def warning(row, code):
    """The sentence of a summary row's warning with that code, or None."""
    return next((each.partition(": ")[2] for each in row["warnings"] if each.startswith(f"{code}: ")), None)


def need_backend(name):
    if reason := plugins.missing_runtime(name):
        missing(reason)
    if name == "tvm" and not shutil.which("g++"):
        missing("g++, to link TVM's libraries")
