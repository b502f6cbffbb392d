"""The suite that every backend must pass. For its author: `python -m inferlap.conformance BACKEND [MODEL] [overrides]`.

It runs real sweeps, so it checks the backend as users will meet it.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import inferlap
from inferlap import plugins
from inferlap.errors import ConfigError, InferlapError
from inferlap.job import Bundle

_SHORT = ("protocol.rounds=2", "protocol.turns=2")
Row = Mapping[str, Any]


def check(backend: str, model: str | os.PathLike[str] | None = None, *overrides: str) -> None:
    """Raises AssertionError with every breach. The model must be free of randomness; the default is `mlp`."""
    with tempfile.TemporaryDirectory() as name:
        words = (f"backend={backend}", *_SHORT, *overrides)
        model = os.fspath(model or "mlp")
        case = inferlap.plan({"matrix": {"model": [model]}}, *words).cases[0]
        breaches = [
            *_descriptor(backend),
            *_sweep(Path(name), model, words, plugins.backend(backend).exclusive(case.device, case.options)),
            *_damaged_model(Path(name), case.model.bundle, words),
        ]
    if breaches:
        raise AssertionError("\n".join([f"The backend {backend} breaks its contract:", *breaches]))


def _descriptor(name: str) -> Iterator[str]:
    backend = plugins.backend(name)
    if not backend.formats:
        yield "It reads no format."
    if unexplained := [key for key, option in backend.options.items() if not option.help]:
        yield f"These options have no help: {', '.join(unexplained)}."
    if backend.runtime:
        code = (
            "import sys; from inferlap import plugins; plugins.backend(sys.argv[1]); exit(sys.argv[2] in sys.modules)"
        )
        if subprocess.run([sys.executable, "-c", code, name, backend.runtime], check=False).returncode:
            yield f"Loading its descriptor imports {backend.runtime}, which every command would then wait for."


def _sweep(folder: Path, model: str, words: tuple[str, ...], exclusive: bool) -> Iterator[str]:
    results = inferlap.run({"matrix": {"model": [model]}}, *words, "threads=1,2", f"out={folder / 'sweep'}")
    rows = results["summary"].to_pylist()
    for row in rows:
        if row["status"] != "ok":
            yield f"At threads={row['threads']} the case is {row['status']}: {row['error']}"
            return
        yield from _row(row)
        yield from _operators(row, [op for op in results["ops"].to_pylist() if op["case_id"] == row["case_id"]])
    if not exclusive and not any(row["outputs_match"] for row in rows):
        yield "`outputs` is empty, or differs between 1 and 2 threads on the same inputs."


def _row(row: Row) -> Iterator[str]:
    if not row["runtime_version"] or not row["ran_on"]:
        yield "`ran` gives no runtime version, or does not say what did the work."
    if row["delegated_share"] is not None and not 0 <= row["delegated_share"] <= 1:
        yield f"The delegated share is {row['delegated_share']}, not between 0 and 1."
    # No core does 10¹² multiply-accumulates a second: the work was skipped, or had not ended when `run` returned.
    if row["device"] == "cpu" and (row["macs"] or 0) / row["latency_us"] > 1e6 * row["threads"]:
        yield f"`run` returned after {row['latency_us']:.2f} µs, too soon for {row['macs']:,} MACs."


def _operators(row: Row, ops: list[Row]) -> Iterator[str]:
    if any(warning.startswith("ops: ") and "Error" in warning for warning in row["warnings"]):
        yield f"The ops pass crashed; without a profile, raise Unsupported: {row['warnings']}"
    if any(op["time_us"] is not None and op["time_us"] < 0 for op in ops):
        yield "An operator's time is negative."


def _damaged_model(folder: Path, bundle: Bundle, words: tuple[str, ...]) -> Iterator[str]:
    if len(bundle.files) > 1:
        return
    cut = folder / f"cut{bundle.path.suffix}"
    cut.write_bytes(bundle.path.read_bytes()[: bundle.size_bytes // 3])
    try:
        results = inferlap.run({"matrix": {"model": [str(cut)]}}, *words, f"out={folder / 'cut'}")
    except ConfigError:
        return
    if any(row["status"] != "failed" for row in results["summary"].to_pylist()):
        yield "A model that is cut short does not fail."


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        check(*sys.argv[1:])
    except (AssertionError, InferlapError) as error:
        sys.exit(str(error))
    print(f"The backend {sys.argv[1]} keeps its contract.")
