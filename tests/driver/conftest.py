"""Fixtures for the tests of the driver and its executors."""

import sys
from pathlib import Path

import pytest

from support import missing

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))


@pytest.fixture(scope="session")
def namespaces():
    import lab

    if not lab.possible():
        missing("network namespaces: root, unshare, nsenter and ip")
