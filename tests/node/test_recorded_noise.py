"""The estimate and the stopping rule, on turns that version 0.2.0 recorded on a busy host."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import inferlap
from node.replay import ReplayTarget, Turn, measure
from support import missing, warning

pytestmark = pytest.mark.slow

CASE = ["model", "backend", "threads"]


@pytest.fixture(scope="module")
def recorded(models):
    if not (path := models.parent / "noise/zen4-busy-host.parquet").exists():
        missing(f"the recorded turns, {path}")
    return pd.read_parquet(path)


def replayed(run):
    """One run's summary rows. The built-in `mlp` stands in for the model, whose times come from the record."""
    rounds = run.groupby("round").start_ns.min()
    turn_ns = int(rounds.diff().mean() * len(rounds) / len(run))

    def script(trial, number):
        backend = trial.launch.backend == run.backend
        turns = run[backend & (run.threads == len(trial.setup.cpus)) & (run["round"] == number)]
        return [
            Turn((t.min_ns, *[round(t.median_ns)] * 2), t.reference_ns, 1, t.preempted_share, wall_ns=turn_ns)
            for t in turns.itertuples()
        ]

    words = f"backend={','.join(run.backend.unique())}", "threads=1,2", f"protocol.max_rounds={len(rounds)}"
    (cohort,) = inferlap.plan("model=mlp", "profile=false", *words).cohorts
    return measure(cohort, ReplayTarget(script))["summary"]


def test_most_latencies_are_near_the_calm_value_and_the_rest_are_flagged(recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tenths = recorded.groupby([*CASE, "run"]).median_ns.quantile(0.1)
    calm_us = tenths.groupby(CASE).apply(lambda runs: runs.nsmallest(3).median() / 1000)
    found = {}
    for (_, model), run in recorded.groupby(["run", "model"]):
        for row in replayed(run):
            found.setdefault((model, row["backend"], row["threads"]), []).append(row)
    rows = [(row, calm_us[case]) for case, runs in found.items() for row in runs]
    errors = np.array([abs(row["latency_us"] / calm - 1) for row, calm in rows])
    flagged = np.array([warning(row, "noisy") is not None for row, _ in rows])
    held = sum(row["latency_low_us"] <= calm <= row["latency_high_us"] for row, calm in rows)
    steps = [a["latency_us"] / b["latency_us"] for runs in found.values() for a, b in pairwise(runs)]
    print(
        f"within 5%: {(errors <= 0.05).sum()}; flagged: {flagged.sum()}; worst other: {errors[~flagged].max():.1%};",
        f"held: {held}; successive over 5% apart: {sum(abs(np.log(steps)) > np.log(1.05))} of {len(steps)}",
    )
    assert len(rows) == 60
    assert (errors <= 0.05).sum() >= 48
    assert errors[~flagged].max() <= 0.15
    assert flagged.sum() <= 20, "a warning on most rows would tell nothing"
    assert all(row["min_us"] <= row["latency_us"] <= row["p50_us"] for row, _ in rows)
