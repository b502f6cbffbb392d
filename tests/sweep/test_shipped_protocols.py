"""A run takes the numbers of the protocols that ship unchecked, which spares it pydantic. They are checked here."""

import subprocess
import sys

import pytest

import inferlap
from inferlap.sweep.checking.keys import PROTOCOLS
from inferlap.sweep.syntax.documents import SHIPPED, read


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_shipped_protocol_is_what_its_checked_values_give(name):
    typed = [
        f"protocol.{key}={value}" for key, value in read(SHIPPED / "protocol" / f"{name}.yaml").items() if key != "name"
    ]
    common = "model=mlp", "budget.p99_us=9000", f"protocol={name}"
    shipped, checked = (inferlap.plan(*common, *words).cases[0] for words in ([], typed))
    assert (shipped.case_id, shipped.settings) == (checked.case_id, checked.settings)


@pytest.mark.slow
def test_a_quick_sweep_is_planned_without_pydantic_or_hydra():
    code = "import sys, inferlap; inferlap.plan(*sys.argv[1:]); print(*sys.modules)"
    words = ("model=mlp", "protocol=quick", "profile=false", "out=results")
    loaded = subprocess.check_output([sys.executable, "-c", code, *words], text=True).split()
    assert "yaml" in loaded and not {"pydantic", "hydra", "omegaconf"} & set(loaded)
