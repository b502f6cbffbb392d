"""The contract between inferlap and a runtime. With `inferlap.graph`, this is all that a backend imports.

A backend is a `Backend` subclass, named in the entry-point group `inferlap.backends`. The calls come in this order:

1. In the driver: the class attributes, `exclusive` and `setup_code`.
2. On the node: `environment`. Then, each in a process of its own, `graph` and, if `builds` is true, `build`.
3. In each trial, a fresh process forked from one that has imported `preload`: `open`, then the session's `inputs`,
   `feed`, `run` (many times, with `reset` before each), `outputs`, `ran` and `metrics`. The ops and counter passes
   then ask for `hooks` or `profiler`. The last call is `close`.

Raise `Unsupported` when the node lacks something, and `ModelError` when the model or its inputs are at fault.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from inferlap.cache import cache_folder
from inferlap.errors import ModelError, Unsupported, nearest
from inferlap.graph import Format, Graph, InputRequest, InputSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = [
    "Backend",
    "Hooks",
    "Kernel",
    "Metric",
    "ModelError",
    "Option",
    "Profile",
    "Profiler",
    "Ran",
    "Session",
    "Setup",
    "Step",
    "Unsupported",
    "cache_folder",
    "nearest",
]

Reading = TypeVar("Reading")


@dataclass(frozen=True)
class Option:
    """A setting that users give as `backend.NAME=`."""

    type: Any
    """An annotation that values are checked against, such as `bool`, `int | None` or `Literal["a", "b"]`.

    A `Path` is made absolute against the sweep file, and must exist on the node.
    """
    default: Any
    help: str
    added: bool = False
    """Set this on an option that a released backend gains. It then enters a case's id only where it differs from its
    default, so that the cases which users have stored keep their ids."""
    worth_trying: tuple[Any, ...] = ()
    """The values besides the default that `inferlap tune` tries when it is given only a model. Name only those that
    can be faster, and that work on any node."""


@dataclass(frozen=True)
class Setup:
    """One case, as a backend sees it on the node."""

    path: Path
    format: str
    device: str = "cpu"
    threads: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)
    """Every declared option, with its default if the user gave none."""
    request: InputRequest = field(default_factory=InputRequest)
    built: Path | None = None
    """The folder that `build` filled."""
    stale_shapes: bool = False
    """Whether the file declares shapes that its operators contradict. A runtime that trusts them would go wrong."""


@dataclass(frozen=True)
class Ran:
    """What really ran, as the runtime reports it."""

    runtime_version: str
    ran_on: str
    """The provider, delegate or device that did the work."""
    accelerator: bool = False
    """Whether a device other than the trial's cores did the work. The reference cannot see such a device's noise."""
    delegated_share: float | None = None
    partitions: int | None = None
    remote_host: str | None = None
    """The board that did the work, if it was not this node."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """A sentence for the user under a short code, such as `untuned`."""
    reduced_precision: bool = False
    """Whether the runtime chose fewer bits than the model's float32. The output check then allows for that."""


@dataclass(frozen=True)
class Metric:
    """A figure that the runtime reports, for the `metrics` table."""

    name: str
    value: float
    unit: str
    rate: str | None = None
    """For work done per inference: the name under which it is also stored per second, such as `tokens_per_s`."""


@dataclass(frozen=True)
class Step:
    """What the runtime runs as one unit: an operator, several fused, or work of its own such as a layout change."""

    name: str
    op_type: str
    operators: tuple[int, ...] = ()
    """The places in `Graph.operators` that it stands for."""
    ran_on: str | None = None
    scratch_bytes: int | None = None
    macs: int | None = None
    """This and the figures below are used only for a step with no `operators`."""
    flops: int | None = None
    input_bytes: int | None = None
    output_bytes: int | None = None
    integer: bool | None = None
    """Whether its kernel computes in integers, or None if that is not known. A runtime may widen a quantised one."""


@dataclass(frozen=True)
class Kernel:
    """One launch on a device in one inference, timed by the device: the median over the profiled inferences."""

    step: int
    name: str
    time_ns: float
    queue_delay_ns: float | None = None
    global_size: tuple[int, ...] | None = None
    local_size: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Profile:
    """All that a `Profiler` measured."""

    steps: Sequence[Step]
    times_ns: Sequence[Mapping[int, float]]
    """For each call of `Profiler.run`, in order, the time of each step that ran, by its place in `steps`."""
    kernels: Sequence[Kernel] = ()
    metrics: Sequence[Metric] = ()
    warnings: Mapping[str, str] = field(default_factory=dict)


class Profiler(ABC):
    """The runtime's own clock for each step. `Session.run` must stay as fast as it was without it."""

    @abstractmethod
    def run(self) -> object:
        """One finished, profiled inference."""

    @abstractmethod
    def finish(self) -> Profile: ...


class Hooks(ABC):
    """Callbacks around each step, for clocks and counters alike. `Session.run` must stay free of them."""

    steps: Sequence[Step]
    warnings: Mapping[str, str] = {}
    """Warnings for the user, by code. Add one if hooking makes the runtime use other kernels than when it is timed."""
    idle_ns: float = 0.0
    """What the clock reads around a step that does nothing. The ops pass takes it off each step."""

    @abstractmethod
    def attach(
        self, read: Callable[[], Reading], record: Callable[[int, Reading, Reading], object]
    ) -> Callable[[], object]:
        """A function that runs one inference, and for each step calls `record(place, read() before, read() after)`."""


class Session(ABC):
    """A loaded model, in a trial."""

    reset: Callable[[], object] | None = None
    """If set, it is called before each inference, outside the timed region."""
    device_time_ns: Callable[[], int] | None = None
    """If set, the last inference's time by the clock of a remote board or of the runtime, which replaces ours."""
    context_tokens: int = 0
    """How many earlier tokens the session itself puts into a decoder's cache. It must be known after `feed`."""

    run: Callable[[], object]
    """One inference, which returns once the result is ready. Only this call is timed.

    Define it as a method, or have `feed` assign the runtime's own callable, which saves a Python frame.
    """

    @abstractmethod
    def inputs(self) -> Sequence[InputSpec]: ...

    @abstractmethod
    def feed(self, arrays: Mapping[str, "NDArray[Any]"]) -> None:
        """Takes these shapes and values, by input name, for every later inference. Strings come as arrays of bytes."""

    @abstractmethod
    def outputs(self) -> Mapping[str, "NDArray[Any]"]:
        """The last inference's results, in the model's own order."""

    @abstractmethod
    def ran(self) -> Ran: ...

    def metrics(self) -> Sequence[Metric]:
        """Other figures of the last inference. The median over the timing trials is stored."""
        return ()

    def memory(self) -> Sequence[Metric]:
        """The runtime's own memory figures. Asked in the ops pass only."""
        return ()

    def hooks(self, graph: Graph | None) -> Hooks:
        raise Unsupported("this runtime has no callback around an operator")

    def profiler(self, graph: Graph | None) -> Profiler | None:
        """The runtime's own profiler. Return None to have the ops pass put a clock on `hooks` instead."""
        return None

    def close(self) -> None:  # noqa: B027
        """Gives back what the end of the process would not, such as a delegate's device memory.

        It is called once, as the trial ends, also after an error or Ctrl-C. Only a crash or a hang skips it.
        """


class Backend(ABC):
    """A plugin for one runtime. It describes the runtime without importing it, and opens models in the trials."""

    formats: ClassVar[tuple[Format, ...]]
    """The file formats that it reads. The built-in models are given to it in the first that can write them."""
    default_for: ClassVar[tuple[Format, ...]] = ()
    """The formats for which `backend=auto` prefers it."""
    devices: ClassVar[tuple[str, ...]] = ("cpu", "gpu_hidden")
    """The values of `device=` that it runs on. A backend may bring names of its own, such as `npu`."""
    options: ClassVar[Mapping[str, Option]] = {}
    preload: ClassVar[tuple[str, ...]] = ()
    """Modules to import before trials are forked, the runtime first. They must load no model and start no pool."""
    install_hint: ClassVar[str] = ""
    """A sentence that tells how to install the runtime, for a node that lacks it."""
    builds: ClassVar[bool] = False
    """Whether it compiles a model with `build` before it can open it."""
    own_environment: ClassVar[bool] = False
    """Whether the runtime needs a virtual environment of its own.

    If so, a sweep's `backend.python` applies only to this backend.
    """
    fallback: ClassVar[str | None] = None
    """The backend that `backend=auto` takes instead, on a target that has that one's runtime but not this one's."""

    @property
    def runtime(self) -> str | None:
        """The name of the runtime's Python package."""
        return self.preload[0].partition(".")[0] if self.preload else None

    def check_installed(self) -> None:  # noqa: B027
        """For `doctor`: raises `Unsupported` if a runtime that is no Python package is missing."""

    def exclusive(self, device: str, options: Mapping[str, Any]) -> bool:
        """Whether only one process at a time can hold the device."""
        return False

    def environment(self, setup: Setup) -> Mapping[str, str]:
        """Variables that must be set before the runtime is imported."""
        return {}

    def setup_code(self, setup: Setup) -> str | None:
        """The few lines of Python that load the model with these settings in the user's own program.

        `inferlap tune` prints them for its winner. Return None for settings that a few lines cannot show.
        """
        return None

    def graph(self, setup: Setup) -> Graph | None:
        read = next(each.read for each in self.formats if each.name == setup.format)
        return read(setup.path, setup.request) if read else None

    def build_key(self, setup: Setup) -> str:
        """All that `build`'s result depends on, apart from the model's content. Called where `build` is."""
        return repr((setup.device, sorted(setup.options.items()), setup.request))

    def build(self, setup: Setup, folder: Path) -> None:
        """Compiles the model into the folder. This happens once for each node and `build_key`, and is not timed."""
        raise NotImplementedError(f"{type(self).__name__} sets `builds` but has no `build`")

    @abstractmethod
    def open(self, setup: Setup) -> Session:
        """Loads the model. With `Session.feed`, this is the time that `init_us` reports."""
