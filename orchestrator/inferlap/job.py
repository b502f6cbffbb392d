"""The work that a sweep expands to. These values cross from the driver to the nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from inferlap.graph import InputRequest

DEVICES = ("cpu", "gpu", "gpu_hidden", "opencl")
ALL_THREADS = -1
COHORT_SIZE = 8

TIMING = "timing"
OPS = "ops"
COUNTERS = "counters"
BASELINE = "baseline"
"""The kind of a timing trial whose case has its row from another cohort, and is timed here for the ratios only."""

Loop = Literal["turns", "sustained", "tflite", "tensorflow"]


@dataclass(frozen=True)
class Bundle:
    """A file or folder with all that it needs, identified by content."""

    root: Path
    entry: str
    """The file or folder itself, relative to `root`."""
    files: tuple[str, ...]
    """Every file, relative to `root`."""
    sha256: str
    """For a single file, what `sha256sum` prints."""
    size_bytes: int

    @property
    def path(self) -> Path:
        return self.root / self.entry


@dataclass(frozen=True)
class Model:
    name: str
    format: str
    bundle: Bundle


@dataclass(frozen=True)
class Protocol:
    """How a case is timed. The defaults are the protocol `default`."""

    name: str = "default"
    loop: Loop = "turns"
    timeout_secs: float = 120.0
    """One trial's own running time, without its waiting."""
    build_timeout_secs: float = 1800.0
    max_secs: float = 60.0
    """A case's total measuring time. For `tflite`, that tool's `max_secs`; for `tensorflow`, its `max_time`."""
    max_samples: int = 20_000
    """Measured samples stored per trial."""

    rounds: int | None = None
    """Fixes the number of rounds. Without it, `min_rounds`, and more up to `max_rounds` while turns are noisy."""
    min_rounds: int = 10
    max_rounds: int = 40
    turns: int = 16
    warmup_ms: float = 20.0
    rewarm_ms: float = 5.0
    measure_ms: float = 5.0

    duration_secs: float = 30.0
    """For `sustained`."""

    num_runs: int = 50
    """For `tflite`, the least number of runs; for `tensorflow`, the most."""
    min_secs: float = 1.0
    warmup_runs: int = 1
    warmup_min_secs: float = 0.5
    run_delay_secs: float = 0.0
    """For `tflite` and `tensorflow`: a pause after each run."""

    @property
    def by_rule(self) -> bool:
        """It follows one of the two benchmark_model tools, which run one loop and report its mean."""
        return self.loop in ("tflite", "tensorflow")


@dataclass(frozen=True)
class CounterSet:
    name: str
    events: tuple[tuple[str, ...], ...]
    """Each entry is one figure: the events that can give it, best first. The first that counts on the node is used."""
    together: tuple[tuple[str, ...], ...] = ()
    """Events that form a ratio, and so stay in one trial when the set is split."""


@dataclass(frozen=True)
class MemoryLevel:
    name: str
    size_bytes: int | None
    """None for main memory."""


@dataclass(frozen=True)
class MemoryTarget:
    name: str = "host"
    levels: tuple[MemoryLevel, ...] = ()
    """Smallest first. Empty stands for the node's own caches."""


@dataclass(frozen=True)
class Case:
    case_id: str
    model: Model
    backend: str
    settings: str
    """The whole resolved case as JSON, with no folder of the driver's in it."""
    device: str = "cpu"
    threads: int = 1
    cores: str = "auto"
    """`auto`, `big`, `little`, or a list such as `0,4-7`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    python: str | None = None
    """The interpreter that runs the trials, if it is not the node's own."""
    env: Mapping[str, str] = field(default_factory=dict)
    request: InputRequest = field(default_factory=InputRequest)
    input_files: Mapping[str, Bundle] = field(default_factory=dict)
    """By input name. The node reads these, not the paths in `request`."""
    seed: int = 0
    protocol: Protocol = field(default_factory=Protocol)

    # What follows adds passes or labels, and is no part of the id.
    profile: bool = True
    memory: MemoryTarget = field(default_factory=MemoryTarget)
    counters: tuple[CounterSet, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    budget: Mapping[str, float] = field(default_factory=dict)
    """Upper limits on summary columns."""
    axes: Mapping[str, str] = field(default_factory=dict)
    """This case's value on each key that the sweep varies, such as `threads` or `backend.xnnpack`."""

    @property
    def label(self) -> str:
        """The model's name, and what sets this case apart from the model's others."""
        return " ".join([self.model.name, *(f"{key}={value}" for key, value in self.axes.items() if key != "model")])

    @property
    def passes(self) -> tuple[str, ...]:
        """`timing`, `ops`, and `counters:SET` for each set."""
        return (TIMING, *([OPS] if self.profile else []), *(f"{COUNTERS}:{each.name}" for each in self.counters))


@dataclass(frozen=True)
class Gate:
    """Makes a cohort add rounds until each ratio has a verdict."""

    margin: float = 0.02
    max_secs: float = 60.0
    comparisons: int = 1
    """How many verdicts the whole sweep gives: they share the rate of false alarms."""


@dataclass(frozen=True)
class Cohort:
    """Cases that are timed together on one node. They share a protocol, and the first is the baseline."""

    cases: tuple[Case, ...]
    stored: frozenset[tuple[str, str]] = frozenset()
    """The (case id, pass) pairs that need no rows from this cohort. Such a baseline is timed for the ratios only."""
    gate: Gate | None = None


@dataclass(frozen=True)
class Skipped:
    """A combination that cannot exist."""

    axes: Mapping[str, str]
    reason: str


@dataclass(frozen=True)
class Placement:
    each: Literal["host", "kind"] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Execution:
    name: Literal["local", "ray"] = "local"
    address: str | None = None
    """An existing Ray cluster. Without it, `ray` starts a new local instance."""
    retries: int = 2
    """How often a cohort is tried again after its node or worker is lost."""


@dataclass(frozen=True)
class Plan:
    name: str
    cases: tuple[Case, ...]
    cohorts: tuple[Cohort, ...]
    skipped: tuple[Skipped, ...]
    config: str
    """The resolved config as YAML. Run as a sweep file, it gives this plan again."""
    out: Path | None = None
    executor: Execution = field(default_factory=Execution)
    placement: Placement = field(default_factory=Placement)
    gate: Gate = field(default_factory=Gate)
    """The `compare` key's settings. Only `compare` applies them."""
    compare_by: str | None = None
