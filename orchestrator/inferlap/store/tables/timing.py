"""The raw measurements, from which every statistic in the summary can be computed again."""

from dataclasses import dataclass

from inferlap.store.tables.base import CaseRow, column


@dataclass(frozen=True, kw_only=True)
class TrialRow(CaseRow):
    """A row per process."""

    table = "trials"

    trial_id: str | None = column("The process.")
    kind: str | None = column("The pass, such as `timing` or `ops`; `baseline` if timed again for ratios only.")
    counter_set: str | None = column("For `counters`, the set; for `quality`, a hash of its data and reference.")
    round: int | None = column("The round, from 0.")
    pid: int | None = column("The process id.")
    status: str | None = column("`ok`, `failed`, `timeout` or `unsupported`.")
    error: str | None = column("Why the status is not `ok`.")
    log: str | None = column("A failed trial's output, relative to the results folder.")
    count: int | None = column("The number of measured samples.")
    wall_ns: int | None = column("The process's own running time, without its waiting.")
    init_ns: int | None = column("Loading the model and binding its inputs.")
    stop_reason: str | None = column("Which bound ended the loop.")
    cpus: list[int] | None = column("The cores that its threads were allowed on.")
    cpu_mhz: float | None = column("Their mean clock at the end of the round.")
    temperature_c: float | None = column("The processor's hottest sensor at the end of the round.")
    throttled: bool | None = column("Whether the cores were being slowed for heat at the end of the round.")
    battery_percent: float | None = column("The battery's charge at the end of the round.")
    charging: bool | None = column("Whether the battery was charging then.")
    cooled_secs: float | None = column("How long the round waited for the device to cool.")
    cuda_visible_devices: str | None = column("That variable, as the process saw it.")
    os_threads: int | None = column("The threads that the process had.")
    nice: int | None = column("Its scheduling priority; 0 is normal.")
    peak_rss_bytes: int | None = column("Its peak resident memory.")
    base_rss_bytes: int | None = column("Its size before the load.")
    runtime_version: str | None = column("The version that its runtime reported.")
    ran_on: str | None = column("The provider, delegate or device that did the work.")
    delegated_share: float | None = column("The share of the model's operators that a delegate or device took.")
    partitions: int | None = column("How many separate parts of the graph the delegate took.")


@dataclass(frozen=True, kw_only=True)
class TurnRow(CaseRow):
    """A row per turn of a timing trial."""

    table = "turns"

    trial_id: str | None = column("The process.")
    turn: int | None = column("The turn in its trial, from 0. Turns with one round and number are paired.")
    start_ns: int | None = column("When it began, after the cohort's start.")
    wall_ns: int | None = column("The length of its measured part.")
    inferences: int | None = column("The inferences in that part. A `sustained` run may store fewer samples.")
    max_ns: int | None = column("The slowest of them.")
    cpu_ns: int | None = column("The CPU time of all threads in that part.")
    preempted_share: float | None = column("The share of that part which a thread spent waiting for its core.")
    reference_ns: float | None = column("The reference's arithmetic: the worse of before and after, on the worst core.")
    floor_ns: float | None = column("The time of that arithmetic when nothing disturbs that core.")
    memory_ns: float | None = column("The reference's read of memory after the turn. Null for a model that fits in L2.")
    memory_floor_ns: float | None = column("The time of that read when nothing disturbs it.")
    handover_ns: float | None = column("The last core's read of what the first wrote, at its worse. Null on one core.")
    handover_floor_ns: float | None = column("The time of that read when the two cores were nearest.")
    quiet: bool | None = column("Whether the reference was near its floors, and the trial was not preempted.")
    at_full_clock: bool | None = column("Whether the arithmetic was within 2% of earlier runs' floor, if there is one.")
    throughput_per_s: float | None = column("Under load, the inferences that all streams finished in a second.")
    rate_per_s: float | None = column("Under `server`, the rate of arrivals.")
    p99_ns: float | None = column("Under `server`, the 99th percentile of the turn's requests.")


@dataclass(frozen=True, kw_only=True)
class SampleRow(CaseRow):
    """A row per inference of a timing trial, in the order that they ran."""

    table = "samples"

    trial_id: str | None = column("The process.")
    turn: int | None = column("The turn; null before the first.")
    phase: str | None = column("`first`, `warmup`, `rewarm` or `measured`; `probe` on the way to a rate.")
    time_ns: int | None = column("The inference's time. Under `server` it is the sum of the next three.")
    waiting_ns: int | None = column("From when the request was due until a stream was free.")
    lateness_ns: int | None = column("From then until its inference began.")
    service_ns: int | None = column("The inference itself.")
