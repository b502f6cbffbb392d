"""Collects what a cohort produced, as rows that carry its ids."""

import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from inferlap.job import TIMING, Case
from inferlap.store import encoding, tables
from inferlap.store.encoding import Commit
from inferlap.store.tables import CaseRow, HostRow, Row, SummaryRow
from inferlap.worker.bench import Trial
from inferlap.worker.series import Series
from inferlap.worker.trial.channel import Fault


class Records:
    def __init__(self, sweep_id: str, host: HostRow) -> None:
        self.sweep_id = sweep_id
        self.host = host
        self._rows: list[Row] = [replace(host, sweep_id=sweep_id)]
        self._samples: list[pa.Table] = []
        self._logs: dict[str, bytes] = {}
        self._boards: dict[str, str] = {}
        self._trials = 0
        self.begin_cohort()

    def begin_cohort(self) -> None:
        """Later rows belong to cases that were not timed together with the earlier ones."""
        self._cohort_id = uuid.uuid4().hex[:12]
        self._started_at = datetime.now(UTC)
        self._began_ns = time.perf_counter_ns()

    def on_board(self, case: Case, board: str) -> None:
        """The case's rows name that board as their host."""
        if board not in self._boards.values():
            self._rows.append(HostRow(sweep_id=self.sweep_id, host=board, host_kind=_board_kind(board)))
        self._boards[case.case_id] = board

    def add(self, case: Case, rows: Iterable[CaseRow]) -> None:
        ids = self._ids(case)
        self._rows += (replace(row, **ids) for row in rows)

    def add_summary(self, case: Case, row: SummaryRow) -> None:
        board = self._boards.get(case.case_id)
        kind = _board_kind(board) if board else row.host_kind
        self.add(case, [replace(row, started_at=self._started_at, host_kind=kind)])

    def add_unstarted(self, case: Case, fault: Fault) -> None:
        """A case that failed before its first trial still has a log."""
        self.add_trial(case, Trial(TIMING, fault=fault))

    def add_trial(self, case: Case, trial: Trial[Any], series: Series | None = None) -> None:
        """With its series, a timing trial's turns and samples too."""
        self._trials += 1
        trial_id = f"{self._cohort_id}-{self._trials}"
        row = replace(_trial_row(trial), trial_id=trial_id)
        if trial.fault:
            row = replace(row, log=f"logs/{case.case_id}-{trial_id}.log")
            heading = f"{case.model.name} on {case.backend}, {trial.fault.status}: {trial.fault.error}\n\n"
            output = trial.process.output if trial.started else trial.fault.output
            self._logs[str(row.log)] = heading.encode(errors="replace") + output
        self.add(case, [row])
        if series and trial.loaded:
            self.add(case, self._turn_rows(trial_id, trial, series))
            self._add_samples(case, trial_id, trial, trial.loaded.first_ns)

    def commit(self) -> Commit:
        return encoding.encode(self._rows, self._logs, pa.concat_tables(self._samples) if self._samples else None)

    def _ids(self, case: Case) -> dict[str, Any]:
        host = self._boards.get(case.case_id, self.host.host)
        return {"sweep_id": self.sweep_id, "host": host, "case_id": case.case_id, "cohort_id": self._cohort_id}

    def _turn_rows(self, trial_id: str, trial: Trial[Any], series: Series) -> Iterable[tables.TurnRow]:
        floor_ns = series.bench.floor.ns
        for turn, taken in enumerate(trial.turns):
            yield tables.TurnRow(
                trial_id=trial_id,
                turn=turn,
                start_ns=taken.timed.began_ns - self._began_ns,
                wall_ns=taken.timed.usage.wall_ns,
                inferences=taken.timed.inferences,
                max_ns=taken.timed.slowest_ns,
                cpu_ns=taken.timed.usage.cpu_ns,
                preempted_share=taken.timed.usage.preempted_share,
                reference_ns=taken.reference_ns,
                floor_ns=taken.reference_ns and floor_ns,
                quiet=series.is_quiet(taken, floor_ns),
            )

    def _add_samples(self, case: Case, trial_id: str, trial: Trial[Any], first_ns: int) -> None:
        runs: list[tuple[int | None, str, Sequence[int]]] = [(None, "first", [first_ns])]
        runs.append((None, "warmup", trial.warmup_ns))
        for turn, taken in enumerate(trial.turns):
            runs += [(turn, "rewarm", taken.timed.rewarm_ns), (turn, "measured", taken.timed.measured_ns)]
        turns, phases, times_ns = zip(*runs, strict=True)
        run_of_sample = np.repeat(np.arange(len(runs)), [len(each) for each in times_ns]).tolist()
        constant = {**self._ids(case), "trial_id": trial_id}
        columns = {
            name: pa.repeat(pa.scalar(value, pa.string()), len(run_of_sample)) for name, value in constant.items()
        }
        columns["turn"] = [turns[run] for run in run_of_sample]
        columns["phase"] = [phases[run] for run in run_of_sample]
        columns["time_ns"] = [ns for each in times_ns for ns in each]
        self._samples.append(encoding.from_columns("samples", columns))


def _board_kind(board: str) -> str:
    return f"remote board {board}"


def _trial_row(trial: Trial[Any]) -> tables.TrialRow:
    row = tables.TrialRow(
        kind=trial.kind,
        counter_set=trial.counter_set,
        round=trial.round,
        pid=trial.process.pid if trial.started else None,
        status=trial.fault.status if trial.fault else "ok",
        error=trial.fault.error if trial.fault else None,
        count=sum(len(taken.timed.measured_ns) for taken in trial.turns) or None,
        wall_ns=trial.process.ran_ns if trial.started else None,
        init_ns=trial.loaded.init_ns if trial.loaded else None,
        base_rss_bytes=trial.loaded.base_rss_bytes if trial.loaded else None,
        stop_reason=trial.stop_reason,
        cpu_mhz=trial.climate.cpu_mhz,
        temperature_c=trial.climate.temperature_c,
    )
    if not (end := trial.finished):
        return row
    return replace(
        row,
        cpus=end.cpus,
        cuda_visible_devices=end.cuda_visible_devices,
        os_threads=end.os_threads,
        nice=end.nice,
        peak_rss_bytes=end.peak_rss_bytes,
        runtime_version=end.ran.runtime_version,
        ran_on=end.ran.ran_on,
        delegated_share=end.ran.delegated_share,
        partitions=end.ran.partitions,
    )
