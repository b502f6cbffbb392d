"""Sweeps on the trivial backend."""

import os
from pathlib import Path

ENV = {"PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).with_name("trivial")), os.getenv("PYTHONPATH")]))}


def sweep(
    folder: Path, cohorts: int, cases_each: int, *, rounds: int = 1, turns: int = 1, nap_us: int = 0
) -> list[str]:
    """Writes a model for each cohort into the folder, and returns the sweep's overrides."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(cohorts):
        (folder / f"m{number:05}.nap").write_text(f"{nap_us} {number}\n")
    return [
        f"model={folder}",
        "backend=trivial",
        "backend.variant=" + ",".join(map(str, range(cases_each))),
        "profile=false",
        f"protocol.rounds={rounds}",
        f"protocol.turns={turns}",
        "protocol.warmup_ms=0",
        "protocol.rewarm_ms=0",
        "protocol.measure_ms=0.1",
    ]
