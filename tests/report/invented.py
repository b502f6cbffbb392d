"""Results folders with invented figures, for what no quick sweep gives: many hosts, months, or 500 cases."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow.parquet as pq

from inferlap.store.encoding import from_columns, from_rows
from inferlap.store.tables import (
    FORMAT_VERSION,
    TABLES,
    CounterRow,
    HostRow,
    KernelRow,
    MetricRow,
    OpRow,
    SummaryRow,
    TrialRow,
    TurnRow,
)

HOSTILE = ["<img src=x onerror=alert(1)>", "=1+1", "[red]a[/red]", "a|b", "\x1b[2Jx", "</script><b>x", "%{x}{{7*7}}"]


def case(model="net.tflite", latency_us=300.0, threads=1, **columns):
    spread = {"latency_low_us": 0.97, "latency_high_us": 1.03, "p50_us": 1.05, "p90_us": 1.4, "p99_us": 1.7}
    times = {name: latency_us * factor for name, factor in spread.items()} if latency_us else {}
    usual = {
        "host": "alpha",
        "host_kind": "zen3",
        "case_id": f"{model}-{threads}",
        "cohort_id": f"cohort-{model}",
        "backend": "litert",
        "runtime_version": "2.4.1",
        "device": "cpu",
        "status": "ok",
        "estimate": "fastest",
        "count": 4800,
        "warnings": [],
        "settings": json.dumps({"model": model, "threads": threads}),
        "axes": json.dumps({"model": model, "threads": str(threads)}),
        "started_at": datetime(2025, 3, 1, 12, tzinfo=UTC),
        "peak_rss_bytes": 45 << 20 if latency_us else None,
        "source": "measured",
        "format_version": FORMAT_VERSION,
    }
    return SummaryRow(model=model, threads=threads, latency_us=latency_us, **{**usual, **times, **columns})


def against(baseline, row, low=0.98, high=1.02):
    ratio = row.latency_us / baseline.latency_us
    return replace(row, baseline_id=baseline.case_id, ratio=ratio, ratio_low=ratio * low, ratio_high=ratio * high)


def ids(row):
    return {name: getattr(row, name) for name in ("sweep_id", "host", "case_id", "cohort_id")}


def operators(row, count):
    rng = np.random.default_rng(count)
    shares = rng.dirichlet(np.ones(count))
    for index, share in enumerate(shares.tolist()):
        kind = ("CONV_2D", "DEPTHWISE_CONV_2D", "ADD")[index % 3]
        intensity = float(rng.uniform(0.2, 60))
        roof_share = float(rng.uniform(0.05, 0.9))
        flops = int(roof_share * min(60e9, 10e9 * intensity) * share * row.latency_us / 1e6)
        yield OpRow(
            **ids(row),
            op_index=index,
            name=f"{row.model}/block_{index}/Relu6;block_{index}/BatchNorm/FusedBatchNormV3;block_{index}/{kind}",
            op_type=kind,
            ran_on="XNNPACK" if index < count - 1 else "cpu",
            time_us=share * row.latency_us,
            macs=flops // 2,
            flops=flops,
            weight_bytes=1024 * index,
            live_bytes=int(rng.integers(1 << 12, 1 << 20)),
            memory_level="L2",
            dram_bytes=1024 * index,
            intensity=intensity,
            roof_share=roof_share,
            bound="compute" if intensity > 6 else "memory",
        )
    figures = {
        "ops_plain_us": (row.latency_us * 0.98, "us"),
        "ops_sum_us": (row.latency_us, "us"),
        "weight_bytes": (310_832, "bytes"),
        "live_peak_bytes": (1 << 20, "bytes"),
        "roof_flops_per_s": (60e9, "FLOP/s"),
        "roof_bytes_per_s": (10e9, "bytes/s"),
        "level_bytes:L1": (32 << 10, "bytes"),
        "level_bytes:L2": (512 << 10, "bytes"),
    }
    for name, (value, unit) in figures.items():
        yield MetricRow(**ids(row), kind="ops", name=name, value=value, unit=unit)


def extras(row):
    yield CounterRow(**ids(row), counter_set="software", event="perf::TASK-CLOCK", value=3e5, unit="ns", wall_ns=3e5)
    yield CounterRow(**ids(row), counter_set="software", event="PAPI_FP_OPS", reason="this machine has no PMU")
    for launch, name in enumerate(("conv", "conv", row.model)):
        yield KernelRow(**ids(row), launch=launch, op_index=launch, kernel=name, time_us=40.0, global_size=[64, 8])
    yield MetricRow(**ids(row), kind="timing", name="tokens_per_s", value=1234.0, unit="tokens/s")


def timing(row, rounds, turns, per_turn):
    """The rows of the trials and their turns, and the samples' table. Every fifth turn is noisy."""
    rows, trial_ids = [], [f"{row.case_id}-{each}" for each in range(rounds)]
    for number, trial_id in enumerate(trial_ids):
        rows.append(TrialRow(**ids(row), trial_id=trial_id, kind="timing", round=number, status="ok"))
        for turn in range(turns):
            start_ns = (number * turns + turn) * 20_000_000
            rows.append(TurnRow(**ids(row), trial_id=trial_id, turn=turn, start_ns=start_ns, quiet=turn % 5 != 0))
    turn = np.tile(np.repeat(np.arange(turns), per_turn), rounds)
    noise = np.random.default_rng(0).lognormal(0, 0.02, len(turn)) * np.where(turn % 5, 1, 1.6)
    columns = {
        **{name: [value] * len(turn) for name, value in ids(row).items()},
        "trial_id": np.repeat(trial_ids, turns * per_turn),
        "turn": turn,
        "phase": ["measured"] * len(turn),
        "time_ns": (noise * row.latency_us * 1000).astype(np.int64),
    }
    return rows, from_columns("samples", columns)


def write(folder, cases, *more, ops=0, rounds=0, turns=16, per_turn=4):
    """Writes the folder as a finished run leaves it, and returns it."""
    folder.mkdir(parents=True)
    cases = [replace(row, sweep_id=folder.name) for row in cases]
    kinds = {row.host: row.host_kind for row in cases}
    rows = [*cases, *(replace(row, sweep_id=folder.name) for row in more)]
    rows += [HostRow(sweep_id=folder.name, host=name, host_kind=kind, cpu_model="Z 3") for name, kind in kinds.items()]
    samples = from_rows("samples", [])
    with pq.ParquetWriter(folder / "samples.parquet", samples.schema) as sink:
        for row in (each for each in cases if each.latency_us):
            rows += operators(row, ops) if ops else ()
            if rounds:
                timed, samples = timing(row, rounds, turns, per_turn)
                rows += timed
                sink.write_table(samples)
    for table in TABLES.keys() - {"samples"}:
        pq.write_table(from_rows(table, [row for row in rows if row.table == table]), folder / f"{table}.parquet")
    (folder / "config.yaml").write_text(f"name: {folder.name}\n")
    return folder
