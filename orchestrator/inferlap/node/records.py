"""Collects what a cohort produced, as rows that carry its ids."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from inferlap.job import Case
from inferlap.measuring.trials import Samples, TrialRecord
from inferlap.node.summary import board_kind
from inferlap.store import encoding
from inferlap.store.encoding import Commit, Revision
from inferlap.store.tables import CaseRow, HostRow, Row, SummaryRow, TrialRow
from inferlap.target.trial.reports import EndReport, LoadReport, StopReason


class Records:
    """The rows and logs of one cohort, until they are encoded as a commit."""

    def __init__(self, sweep_id: str, host: HostRow) -> None:
        self.sweep_id = sweep_id
        self.host = host
        self._rows: list[Row] = [replace(host, sweep_id=sweep_id)]
        self._pieces: dict[str, list[pa.Table]] = {}
        self._revisions: list[Revision] = []
        self._logs: dict[str, bytes] = {}
        self._boards: dict[str, str] = {}
        self._trials = 0
        self.begin_cohort()

    def begin_cohort(self) -> None:
        """Starts a new cohort id, for cases that were not timed together with the earlier ones."""
        self._cohort_id = uuid.uuid4().hex[:12]
        self._started_at = datetime.now(UTC)

    def add(self, case: Case, rows: Iterable[CaseRow]) -> None:
        ids = self._ids(case)
        self._rows += (row.with_columns(**ids) for row in rows)

    def add_columns(self, case: Case, table: str, columns: Mapping[str, Sequence[Any]], **shared: str) -> None:
        """Adds rows that are too many for an object each. All of them get the `shared` values."""
        count = len(next(iter(columns.values())))
        same = {
            name: pa.repeat(pa.scalar(value, pa.string()), count) for name, value in (self._ids(case) | shared).items()
        }
        self._pieces.setdefault(table, []).append(encoding.from_columns(table, {**same, **columns}))

    def revise(self, case: Case, figures: Mapping[str, Any], warnings: Mapping[str, str]) -> None:
        """Adds figures to a case whose row in `summary` is stored already."""
        self._revisions.append(Revision(case.case_id, self._ids(case)["host"], figures, warnings))

    def add_summary(self, case: Case, row: SummaryRow) -> None:
        board = self._boards.get(case.case_id)
        kind = board_kind(board) if board else row.host_kind
        self.add(case, [replace(row, started_at=self._started_at, host_kind=kind)])

    def add_trials(self, case: Case, trials: Sequence[TrialRecord]) -> None:
        """Adds the trials with their turns, samples and logs. Call it first: it learns which board did the work."""
        if trials and (end := trials[0].report(EndReport)) and end.ran.remote_host:
            self._on_board(case, end.ran.remote_host)
        for trial in trials:
            self._trials += 1
            trial_id = f"{self._cohort_id}-{self._trials}"
            row = replace(_trial_row(trial), trial_id=trial_id)
            if fault := trial.fault:
                row = replace(row, log=f"logs/{case.case_id}-{trial_id}.log")
                heading = f"{case.model.name} on {case.backend}, {fault.status}: {fault.error}\n\n"
                self._logs[str(row.log)] = heading.encode(errors="replace") + fault.output
            self.add(case, [row, *(turn.with_columns(trial_id=trial_id) for turn in trial.turn_rows)])
            if trial.samples:
                self._add_samples(case, trial_id, trial.samples)

    def commit(self) -> Commit:
        tables = {table: pa.concat_tables(pieces) for table, pieces in self._pieces.items()}
        return replace(encoding.encode(self._rows, self._logs, **tables), revisions=tuple(self._revisions))

    def _ids(self, case: Case) -> dict[str, Any]:
        host = self._boards.get(case.case_id, self.host.host)
        return {"sweep_id": self.sweep_id, "host": host, "case_id": case.case_id, "cohort_id": self._cohort_id}

    def _on_board(self, case: Case, board: str) -> None:
        if board not in self._boards.values():
            self._rows.append(HostRow(sweep_id=self.sweep_id, host=board, host_kind=board_kind(board)))
        self._boards[case.case_id] = board

    def _add_samples(self, case: Case, trial_id: str, runs: Sequence[Samples]) -> None:
        turns, phases, times_ns, further = zip(*runs, strict=True)
        run_of_sample = np.repeat(np.arange(len(runs)), [len(each) for each in times_ns]).tolist()
        columns = {
            "turn": [turns[run] for run in run_of_sample],
            "phase": [phases[run] for run in run_of_sample],
            "time_ns": [ns for each in times_ns for ns in each],
        }
        for name in {name for each in further for name in each}:
            of_runs = (each.get(name) or [None] * len(times) for each, times in zip(further, times_ns, strict=True))
            columns[name] = [value for values in of_runs for value in values]
        self.add_columns(case, "samples", columns, trial_id=trial_id)


def _trial_row(trial: TrialRecord) -> TrialRow:
    load, stop = trial.report(LoadReport), trial.report(StopReason)
    row = TrialRow(
        kind=trial.kind,
        counter_set=trial.variant,
        round=trial.round,
        pid=trial.pid,
        status=trial.fault.status if trial.fault else "ok",
        error=trial.fault.error if trial.fault else None,
        count=sum(len(times_ns) for _, phase, times_ns, _ in trial.samples if phase == "measured") or None,
        wall_ns=trial.ran_ns if trial.pid else None,
        init_ns=load.init_ns if load else None,
        base_rss_bytes=load.base_rss_bytes if load else None,
        stop_reason=stop.text if stop else None,
        cpu_mhz=trial.climate.cpu_mhz,
        temperature_c=trial.climate.temperature_c,
        throttled=trial.climate.throttled if trial.climate.temperature_c is not None else None,
        battery_percent=trial.climate.battery_percent,
        charging=trial.climate.charging,
        cooled_secs=trial.cooled_secs,
    )
    if not (end := trial.report(EndReport)):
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
