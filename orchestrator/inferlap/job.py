"""The work that a sweep expands to. These values cross from the driver to the nodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from inferlap.graph import InputRequest

DEVICES = ("cpu", "gpu", "gpu_hidden", "opencl")
"""The devices that every installation knows by name. A backend may add others."""
ALL_THREADS = -1
COHORT_SIZE = 8
LOCAL = "local"
"""The address of the target that is the node's own machine."""

TIMING = "timing"
OPS = "ops"
COUNTERS = "counters"
QUALITY = "quality"
BASELINE = "baseline"
"""The kind of a timing trial whose case has its row from another cohort, and is timed here for the ratios only."""

LATENCY = "latency_us"
"""The objective, unless `tune.objective` names another column."""
STAGES = ("heat", "semifinal", "final", "confirmation")
"""The stages of `tune`, in order."""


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
    """A model's files, under the name that the results give it."""

    name: str
    format: str
    bundle: Bundle


@dataclass(frozen=True)
class Protocol:
    """How a case is timed. The defaults are the protocol `default`."""

    name: str = "default"
    loop: str = "turns"
    timeout_secs: float = 120.0
    """One trial's own running time, without its waiting."""
    build_timeout_secs: float = 1800.0
    max_secs: float = 60.0
    """A case's total measuring time. For `tflite`, that tool's `max_secs`; for `tensorflow`, its `max_time`."""
    max_samples: int = 20_000
    """Measured samples stored per trial."""

    rounds: int | None = None
    """Fixes the number of rounds. Without it, `min_rounds`, and more up to `max_rounds` until the latency settles."""
    min_rounds: int = 10
    max_rounds: int = 40
    settle_secs: float = 10.0
    turns: int = 16
    warmup_ms: float = 20.0
    rewarm_ms: float = 5.0
    measure_ms: float = 5.0

    duration_secs: float = 30.0
    """For `sustained`, `throughput` and `server`."""

    num_runs: int = 50
    """For `tflite`, the least number of runs; for `tensorflow`, the most."""
    min_secs: float = 1.0
    warmup_runs: int = 1
    warmup_min_secs: float = 0.5
    run_delay_secs: float = 0.0
    """For `tflite` and `tensorflow`: a pause after each run."""

    options: tuple[tuple[str, Any], ...] = ()
    """The names and values of the loop's own keys, where they differ from their defaults."""

    @property
    def planned_rounds(self) -> int:
        return self.rounds or self.min_rounds

    @property
    def turns_secs(self) -> float:
        """How long a small model runs in one trial that takes turns."""
        return (self.warmup_ms + self.turns * (self.rewarm_ms + self.measure_ms)) / 1000


@dataclass(frozen=True)
class CounterSet:
    """Events that are counted in one pass."""

    name: str
    events: tuple[tuple[str, ...], ...]
    """Each entry is one figure: the events that can give it, best first. The first that counts on the node is used."""
    together: tuple[tuple[str, ...], ...] = ()
    """Events that form a ratio, and so stay in one trial when the set is split."""


@dataclass(frozen=True)
class MemoryLevel:
    """A cache, or main memory."""

    name: str
    size_bytes: int | None
    """None for main memory."""


@dataclass(frozen=True)
class MemoryTarget:
    """The levels of memory that operators are fitted to."""

    name: str = "host"
    levels: tuple[MemoryLevel, ...] = ()
    """Smallest first. Empty stands for the node's own caches."""


@dataclass(frozen=True)
class Preprocessing:
    """How an example becomes real values. The steps come in the order of the fields."""

    resize: int | tuple[int, int] | None = None
    """A picture's shorter side, or its height and width."""
    crop: int | tuple[int, int] | None = None
    channels: Literal["rgb", "bgr"] = "rgb"
    mean: float | tuple[float, ...] = 0.0
    std: float | tuple[float, ...] = 1.0


@dataclass(frozen=True)
class Labels:
    """The examples' classes, as places among a model's outputs."""

    places: tuple[int | None, ...] = ()
    class_count: int | None = None
    """If the places come from the sorted order of names, their number. They hold only for a model with as many."""


@dataclass(frozen=True)
class UserFunction:
    file: Bundle
    name: str


@dataclass(frozen=True)
class Dataset:
    """The user's examples: a file for each, or one file whose arrays have a row for each."""

    bundle: Bundle
    count: int
    most: int | None = None
    labels: Labels = Labels()
    preprocessing: Preprocessing = Preprocessing()
    function: UserFunction | None = None
    unopened: tuple[str, ...] = ()
    """The files that are left out of the bundle, such as broken links."""

    @property
    def is_stacked(self) -> bool:
        return self.bundle.entry.lower().endswith((".npz", ".npy"))

    @property
    def taken(self) -> int:
        return min(self.count, self.most or self.count)

    def takes(self, place: int) -> bool:
        """Whether that example is among those taken. They are evenly spread, since files are often sorted by class."""
        return place * self.taken % self.count < self.taken

    @property
    def files(self) -> tuple[Bundle, ...]:
        return (self.bundle, self.function.file) if self.function else (self.bundle,)

    def with_files(self, copy_of: Callable[[Bundle], Bundle]) -> "Dataset":
        function = self.function and replace(self.function, file=copy_of(self.function.file))
        return replace(self, bundle=copy_of(self.bundle), function=function)


@dataclass(frozen=True)
class QualityPlan:
    """What the quality pass scores a case on, and against."""

    digest: str
    """A hash of the rest, by which a resumed sweep knows whether its stored scores still hold."""
    reference: "Case"
    data: Dataset | None
    seeded_count: int
    """How many seeded examples stand in for missing data."""


@dataclass(frozen=True)
class Case:
    """One model with a backend, a device, a thread count and every other setting."""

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
    passes: tuple[str, ...] = (TIMING,)
    """The name of each pass that it gets, or `NAME:VARIANT`, such as `counters:flops`."""
    pass_settings: Mapping[str, Any] = field(default_factory=dict)
    """The values of the keys that the passes declare."""
    retried: bool = False
    """Whether its stored failures are measured again, even without `--retry-failed`."""
    quality: QualityPlan | None = None
    backend_is_auto: bool = False
    """Whether `backend=auto` chose its backend, so that a target may take another."""
    tags: Mapping[str, str] = field(default_factory=dict)
    budget: Mapping[str, float] = field(default_factory=dict)
    """Upper limits on summary columns by their name, and lower limits by `at_least.NAME`."""
    axes: Mapping[str, str] = field(default_factory=dict)
    """This case's value on each key that the sweep varies, such as `threads` or `backend.xnnpack`."""

    @property
    def label(self) -> str:
        """The model's name, and what sets this case apart from the model's others."""
        return " ".join([self.model.name, *(f"{key}={value}" for key, value in self.axes.items() if key != "model")])

    @property
    def counters(self) -> tuple[CounterSet, ...]:
        return tuple(self.pass_settings.get("counters", ()))

    @property
    def memory(self) -> MemoryTarget:
        return self.pass_settings.get("memory") or MemoryTarget()

    @property
    def files(self) -> tuple[Bundle, ...]:
        """The model and the input files."""
        return self.model.bundle, *self.input_files.values()

    @property
    def located_request(self) -> InputRequest:
        """`request` with the paths that `input_files` have now."""
        inputs = {
            name: replace(setting, file=self.input_files[name].path) if name in self.input_files else setting
            for name, setting in self.request.inputs.items()
        }
        return replace(self.request, inputs=inputs)

    def with_files(self, copy_of: Callable[[Bundle], Bundle]) -> "Case":
        """The same case, with copies of its files that are somewhere else."""
        input_files = {name: copy_of(bundle) for name, bundle in self.input_files.items()}
        return replace(self, model=replace(self.model, bundle=copy_of(self.model.bundle)), input_files=input_files)

    @property
    def node_files(self) -> tuple[Bundle, ...]:
        """All that a node needs: `files`, and the quality pass's reference and examples."""
        if not (plan := self.quality):
            return self.files
        return *self.files, *plan.reference.files, *(plan.data.files if plan.data else ())

    def with_node_files(self, copy_of: Callable[[Bundle], Bundle]) -> "Case":
        """The same case, with copies of its `node_files`."""
        if plan := self.quality:
            data = plan.data and plan.data.with_files(copy_of)
            plan = replace(plan, reference=plan.reference.with_files(copy_of), data=data)
        return replace(self.with_files(copy_of), quality=plan)


@dataclass(frozen=True)
class Gate:
    """The terms of a comparison. A cohort that has them adds rounds until each ratio has a verdict."""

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
    """Which nodes a sweep is measured on."""

    each: Literal["host", "kind"] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cooling:
    """When a target counts as hot, and how long a cohort waits for it to cool."""

    max_secs: float = 0.0
    max_temperature_c: float | None = None
    """Without it, a target is hot only while it throttles."""


@dataclass(frozen=True)
class TargetSpec:
    """A machine to measure on, as the sweep names it."""

    address: str = LOCAL
    name: str | None = None
    python: str | None = None
    workdir: str | None = None
    library: tuple[Bundle | str, ...] = ()
    """The runtimes' libraries for the C program: files to send, or the paths or names of the device's own."""
    fixed_performance: bool = False
    cooling: Cooling = Cooling()

    @property
    def is_remote(self) -> bool:
        return self.address != LOCAL

    @property
    def host(self) -> str:
        """Its name in the results, as far as that is known before it is reached."""
        return self.name or self.address.partition("://")[2] or self.address

    @property
    def files(self) -> tuple[Bundle, ...]:
        return tuple(each for each in self.library if isinstance(each, Bundle))

    def with_files(self, copy_of: Callable[[Bundle], Bundle]) -> "TargetSpec":
        """The same target, with copies of its files that are somewhere else."""
        return replace(self, library=tuple(each if isinstance(each, str) else copy_of(each) for each in self.library))


@dataclass(frozen=True)
class Execution:
    """What carries a sweep's cohorts to the nodes."""

    name: Literal["local", "ray", "slurm"] = "local"
    address: str | None = None
    """An existing Ray cluster. Without it, `ray` starts a new local instance."""
    retries: int = 2
    """How often a cohort is tried again after its node or worker is lost."""
    nodes: int | None = None
    """How many nodes a Slurm job asks for. Without it, one."""
    sbatch: Mapping[str, str] = field(default_factory=dict)
    """The options of that job, by their long names."""


@dataclass(frozen=True)
class Plan:
    """All that a sweep expands to."""

    name: str
    cases: tuple[Case, ...]
    cohorts: tuple[Cohort, ...]
    skipped: tuple[Skipped, ...]
    config: str
    """The resolved config as YAML. Run as a sweep file, it gives this plan again."""
    out: Path | str | None = None
    """A results folder, or an `s3://` address."""
    executor: Execution = field(default_factory=Execution)
    placement: Placement = field(default_factory=Placement)
    gate: Gate = field(default_factory=Gate)
    """The `compare` key's settings. Only `compare` applies them."""
    compare_by: str | None = None
    objective: str | None = None
    """The column of `summary` that `tune.objective` names."""
    targets: tuple[TargetSpec, ...] = (TargetSpec(),)
    """Every case is measured on each."""

    @property
    def local_target(self) -> TargetSpec | None:
        """The target that stands for the nodes' own machines, if the sweep measures on those."""
        return next((each for each in self.targets if not each.is_remote), None)
