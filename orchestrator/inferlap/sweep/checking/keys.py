"""Declares every key of a sweep once. Validation, the JSON Schema and the manual's page come from here."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from inferlap import plugins
from inferlap.graph.phases import Phase
from inferlap.job import ALL_THREADS, DEVICES, LOCAL, Execution, Gate, Protocol
from inferlap.store.tables import SummaryRow
from inferlap.sweep.checking.rules import after, before, bounds, described_as

if TYPE_CHECKING:
    from inferlap.measuring.loop import Loop
    from inferlap.measuring.passes import Pass

AUTO = "auto"
GROUPS = {"model": "path", "backend": "name", "device": "name", "protocol": "name", "executor": "name"}
"""The keys whose value may be a config entry or a mapping, and the field of that mapping which says what it is."""
NEW_PROTOCOLS = ("throughput", "server")
"""Version 0.2.0 lacked these, so an entry of the user's with such a file name still builds on the default."""
PROTOCOLS = ("default", "quick", "sustained", *NEW_PROTOCOLS, "tflite", "tensorflow")


@dataclass(frozen=True, eq=False)
class SweepKey:
    """One key of a sweep, with the type of its values."""

    name: str
    """The dotted name. A `*` in it stands for a name that the user chooses."""
    type: Any
    help: str
    default: Any = None
    role: Literal["axis", "label", "sweep"] = "axis"
    """An axis multiplies the cases. A label has one value per case, and is no part of its id."""
    verbatim: bool = False
    """Whether commas and brackets in its value on the command line are plain text."""


def _threads(value: Any) -> Any:
    if str(value).lower() in ("all", str(ALL_THREADS)):
        return ALL_THREADS
    if not re.fullmatch(r"\+?\d{1,4}(\.0+)?", str(value).strip()) or not float(value):
        raise ValueError("Give a number from 1 to 9999, or all")
    return value


def _cores(text: str) -> str:
    if (text := text.lower()) in (AUTO, "big", "little"):
        return text
    if not re.fullmatch(r"\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*", text):
        raise ValueError('Give auto, big, little or a list such as "0,4-7"')
    if any(int(first) > int(last) for first, last in re.findall(r"(\d+)-(\d+)", text)):
        raise ValueError("A range of cores goes upward")
    return text


def _share(value: Any) -> float:
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not share >= 0 or share == math.inf or (share >= 1 and not text.endswith("%")):
        raise ValueError("Give a share below 1, such as 0.05, or a percentage with its sign, such as 5%")
    return share


def _tensor(value: Any) -> Any:
    if isinstance(value, list):
        return [_tensor(each) for each in value]
    if not isinstance(value, str | int | float):
        raise ValueError("Give a number, a text or nested lists of them")
    if isinstance(value, str) and re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?", value, re.IGNORECASE):
        return float(value)
    return {"True": True, "False": False}.get(value, value) if isinstance(value, str) else value


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if not -math.inf < ends[0] <= ends[1] < math.inf:
        raise ValueError("Give two finite numbers, the low end first")
    return ends


def _folder_name(value: Any) -> Any:
    if "://" in str(value):
        raise ValueError("Give a local folder, or an address such as s3://BUCKET/FOLDER")
    return str(value) if isinstance(value, int | float) else value


def _address(text: str) -> str:
    scheme, separator, place = text.strip().partition("://")
    address = f"{scheme.lower()}{separator}{place.removesuffix('/')}"
    ssh = re.fullmatch(r"ssh://(?:\w[\w.@-]*@)?(?:\w[\w.-]*|\[[\w:.%]+\])(?::(\d{1,5}))?", address)
    if not (
        address == LOCAL or re.fullmatch(r"adb://(\w[^\s/]*)?", address) or (ssh and 0 < int(ssh[1] or 22) < 2**16)
    ):
        raise ValueError("Give local, ssh://[USER@]HOST[:PORT], adb://[SERIAL], or an entry of conf/target")
    return address


def _one_of(names: Iterable[str]) -> Any:
    return Literal[tuple(dict.fromkeys(names))]


def _of_plugins(prefix: str, owners: Iterable["Loop | Pass"], role: Literal["axis", "label"]) -> list[SweepKey]:
    """The keys that loops or passes declare for themselves."""
    options = {name: option for owner in owners for name, option in owner.options.items()}
    return [SweepKey(prefix + name, each.type, each.help, each.default, role) for name, each in options.items()]


Count = Annotated[int, bounds(ge=1, lt=2**31)]
Natural = Annotated[int, bounds(ge=0, lt=2**32)]
Positive = Annotated[float, bounds(gt=0, le=1e9)]
Amount = Annotated[float, bounds(ge=0, allow_inf_nan=False)]
_Finite = Annotated[float, bounds(allow_inf_nan=False)]
Name = Annotated[str, bounds(min_length=1)]
_Threads = Annotated[
    int, before(_threads), described_as({"anyOf": [{"type": "integer", "minimum": -1}, {"const": "all"}]})
]
_Tokens = Annotated[int, bounds(ge=1, le=2**20)]
_Share = Annotated[float, before(_share), described_as({"type": ["number", "string"]})]
_Device = _one_of([*DEVICES, *(device for each in plugins.backends().values() for device in each.devices)])
_Range = Annotated[tuple[int | float, int | float], after(_ordered)]

_PROTOCOL = {
    "loop": (_one_of(plugins.loops()), "The timing loop. Only `turns` and `throughput` give ratios."),
    "timeout_secs": (Positive, "A trial's own running time. Unless given, a loop other than `turns` adds its length."),
    "build_timeout_secs": (Positive, "The time that a backend may take to compile a model."),
    "max_secs": (Positive, "A case's total measuring time."),
    "max_samples": (Count, "Measured samples stored per trial."),
    "rounds": (Count, "Fixes the number of rounds."),
    "min_rounds": (Count, "The least rounds, unless `rounds` is given."),
    "max_rounds": (Count, "The most rounds, while a latency has not settled."),
    "settle_secs": (Amount, "No round is added for a latency once its cohort has taken this long for each case."),
    "turns": (Count, "Turns in each round."),
    "warmup_ms": (Amount, "Warm-up, once per process."),
    "rewarm_ms": (Amount, "The least length of the uncounted start of each turn."),
    "measure_ms": (Amount, "The measured part of each turn: at least one inference."),
    "duration_secs": (Positive, "For `sustained`, `throughput` and `server`: how long it runs."),
    "num_runs": (Natural, "For `tflite`, the least number of runs; for `tensorflow`, the most."),
    "min_secs": (Amount, "For `tflite`: the least measuring time."),
    "warmup_runs": (Natural, "For `tflite` and `tensorflow`: the least warm-up runs."),
    "warmup_min_secs": (Amount, "For `tflite`: the least warm-up time."),
    "run_delay_secs": (Amount, "For `tflite` and `tensorflow`: a pause after each run."),
}
BUDGET_COLUMNS = tuple(each.name for each in fields(SummaryRow) if get_args(each.type)[0] in (int, float))
PASS_KEYS = _of_plugins("", plugins.passes().values(), "label")

KEYS = (
    SweepKey("model", Name, "A file, folder, glob, `hf://owner/repo/file`, built-in, `conf/model` entry or mapping."),
    SweepKey("model.name", Name, "The model's name in the results. By default, its file's name."),
    SweepKey("model.signature", Name, "The signature or function to run."),
    SweepKey("model.phase", Phase, "For a language model: `prefill` or `decode`. A .gguf file gets both."),
    SweepKey("model.tokens", _Tokens, "The tokens that `prefill` reads, and that `decode` follows. By default, 128."),
    SweepKey("model.outputs", tuple[Name, ...], "The tensors to compute."),
    SweepKey("model.dims.*", Natural, "The size of a named free dimension."),
    SweepKey("model.inputs.*.shape", tuple[Natural, ...], "An input's shape."),
    SweepKey("model.inputs.*.range", _Range, "The low and high end of its random values."),
    SweepKey("model.inputs.*.value", Annotated[Any, before(_tensor)], "Its value: a number, text or nested lists."),
    SweepKey("model.inputs.*.file", Path, "A file that holds its value."),
    SweepKey("backend", Name, "A backend, a `conf/backend` entry or a mapping. `auto` chooses by format.", AUTO),
    SweepKey("backend.python", Path | str, "The interpreter, or virtual environment, that runs the trials."),
    SweepKey("device", _Device, "Where the model runs. A backend may name devices of its own.", "cpu"),
    SweepKey("threads", _Threads, "The runtime's thread count. `all` or -1 is every usable core.", 1),
    SweepKey("cores", Annotated[str, after(_cores)], '`auto`, `big`, `little` or a list such as `"0,4-7"`.', AUTO),
    SweepKey("batch", Count, "The batch size. By default, the model's own."),
    SweepKey("seed", Natural, "Seeds the inputs.", 0),
    SweepKey("env.*", str, "An environment variable of the trials."),
    SweepKey(
        "protocol", Literal[PROTOCOLS], "How a case is timed: a name, `conf/protocol` entry or mapping.", "default"
    ),
    *(SweepKey(f"protocol.{name}", *declared, getattr(Protocol, name)) for name, declared in _PROTOCOL.items()),
    *_of_plugins("protocol.", plugins.loops().values(), "axis"),
    *PASS_KEYS,
    SweepKey("tags.*", str, "Text that is stored with every case.", None, "label", verbatim=True),
    SweepKey("budget.at_least.*", _Finite, "A lower limit on a numeric column of `summary`.", None, "label"),
    SweepKey("budget.*", Amount, "An upper limit on a numeric column of `summary`.", None, "label"),
    SweepKey("name", Name, "The sweep's name. By default, its file's.", None, "sweep", verbatim=True),
    SweepKey(
        "out",
        Annotated[Path, before(_folder_name)],
        "The results folder, or `s3://BUCKET/FOLDER`.",
        None,
        "sweep",
        verbatim=True,
    ),
    SweepKey(
        "exclude", Any, "Combinations to leave out: a list of mappings from an axis to its values.", None, "sweep"
    ),
    SweepKey(
        "executor", Literal["local", "ray", "slurm"], "What carries the cases to the nodes.", Execution.name, "sweep"
    ),
    SweepKey("executor.address", Name, "An existing Ray cluster. It implies `ray`.", None, "sweep", verbatim=True),
    SweepKey("executor.retries", Natural, "Further tries of a cohort whose node is lost.", Execution.retries, "sweep"),
    SweepKey(
        "executor.nodes", Count, "The nodes of the Slurm job; by default, one. It implies `slurm`.", None, "sweep"
    ),
    SweepKey("executor.sbatch.*", str, "An option of `sbatch`, by its long name.", None, "sweep", verbatim=True),
    SweepKey(
        "placement.each", Literal["host", "kind"], "Measure once on each host, or each kind of host.", None, "sweep"
    ),
    SweepKey("placement.labels.*", str, "A label that a node must have.", None, "sweep"),
    SweepKey(
        "compare.by", Name, "The axis that `compare` judges. With `model`, `run` pairs the models too.", None, "sweep"
    ),
    SweepKey("compare.margin", _Share, "The slowdown that still passes: `0.02` or `2%`.", Gate.margin, "sweep"),
    SweepKey("compare.max_secs", Positive, "How long a cohort may add rounds for a verdict.", Gate.max_secs, "sweep"),
    SweepKey(
        "tune.objective",
        _one_of(BUDGET_COLUMNS),
        "The column of `summary` to rank by; `latency_us` by default. Rates and scores are maximised.",
        None,
        "sweep",
    ),
)
TARGET_KEYS = tuple(
    SweepKey(name, kind, about, default, "sweep", verbatim=kind is Name)
    for name, kind, about, default in (
        ("target", Annotated[str, after(_address)], "Where every case is measured. It may be a list.", LOCAL),
        ("target.name", Name, "The `host` of its rows. By default, the ssh destination or the phone's serial.", None),
        ("target.python", Name, "The board's interpreter, or its virtual environment.", "python3"),
        ("target.workdir", Name, "The folder on the device in which inferlap makes its own.", None),
        ("target.library", tuple[Name, ...], "The runtimes for the C program: `.so`, `.aar` or `.apk` files.", None),
        ("target.cool_secs", Amount, "How long a cohort may wait in all for a hot device. For `local` it is 0.", 120),
        (
            "target.max_temperature_c",
            Positive,
            "Above this a device counts as hot, even if it does not throttle.",
            None,
        ),
        ("target.fixed_performance", bool, "Whether to put a phone in its fixed-performance mode meanwhile.", False),
    )
)
"""These are apart from `KEYS`, because each target has its own values of them. `targets.py` reads them."""
ROOTS = tuple(dict.fromkeys(key.name.partition(".")[0] for key in KEYS))
FIRST_ROOTS = (
    *(*GROUPS, "threads", "cores", "batch", "seed", "env", "profile", "memory", "counters"),
    *("tags", "budget", "name", "out", "exclude", "placement", "compare"),
)
"""The root keys of version 0.2.0. Any other name may be a variable of the user's, so this never changes."""
NEW_ROOTS = tuple(root for root in ROOTS if root not in FIRST_ROOTS)
"""These are inferlap's only where the value has inferlap's form; see `claims.py`."""
SECTIONS = (
    *("env", "tags", "budget", "budget.at_least", "placement", "placement.labels", "compare"),
    *("model.dims", "model.inputs", "executor.sbatch"),
)

_ALIASES = {f"{group}.{field}": group for group, field in GROUPS.items()}


def _matching(name: str) -> tuple[SweepKey | None, str]:
    """The key that a name matches in any letter case, and the part of the name that its `*` stands for."""
    for key in KEYS:
        head, star, tail = key.name.lower().partition("*")
        if not star and name.lower() == head:
            return key, ""
        if (
            star
            and name.lower().startswith(head)
            and (match := re.fullmatch(f"(?i)(.+){re.escape(tail)}", name[len(head) :]))
        ):
            return key, match[1]
    return None, ""


@cache
def declared(name: str) -> SweepKey | None:
    """Looks up a key by name. A backend's option is taken from the first backend that has it; see `for_backend`."""
    key, starred = _matching(name)
    if key and key.name.startswith("budget."):
        # With the column's name, the key has the column's unit.
        return replace(key, name=name) if starred in BUDGET_COLUMNS else None
    if key:
        return key
    return next(filter(None, (option(each, name) for each in plugins.backends())), None) if is_option(name) else None


def key(name: str) -> SweepKey:
    """Looks up a key that is known to exist."""
    found = declared(name)
    assert found, name
    return found


def for_backend(backend: str, name: str) -> SweepKey | None:
    """Looks up a key as one backend sees it. The result is None for an option that this backend lacks."""
    return option(backend, name) if is_option(name) else declared(name)


@cache
def canonical(name: str) -> str:
    """Spells a key's name as it is declared: in that letter case, with no alias and no leading `matrix.`.

    A group's entry may set any key of a case, so Hydra's name for that key, such as `model.batch`, is an alias too.
    """
    name = re.sub(r"(?i)^matrix\.", "", name)
    if name.lower() in _ALIASES:
        return _ALIASES[name.lower()]
    key, starred = _matching(name)
    if key:
        return key.name.replace("*", starred) if starred and not key.name.startswith("budget.") else name.lower()
    root, _, rest = name.partition(".")
    if root.lower() not in GROUPS or not rest:
        return name.lower() if name.lower() in (*FIRST_ROOTS, *SECTIONS, "matrix", "sweep") else name
    field, dot, entry = rest.partition(".")
    options = (each for backend in plugins.backends().values() for each in backend.options if root.lower() == "backend")
    own = f"{root.lower()}.{next((each for each in options if each.lower() == field.lower()), field)}"
    if field.lower() in ROOTS and not is_field(own):
        return canonical(rest)
    return name.lower() if name.lower() in SECTIONS else own + dot + entry


def is_field(name: str) -> bool:
    """Whether a name such as `model.dims` is one of a group's own fields."""
    return bool(declared(name)) or name.lower() in (*SECTIONS, *_ALIASES)


def spelt(name: str, value: Any) -> Any:
    """A key's checked value as a user writes it."""
    return "all" if (name, value) == ("threads", ALL_THREADS) else value


def is_option(name: str) -> bool:
    """Whether a key is one that backends declare for themselves."""
    return name.startswith("backend.") and name != "backend.python"


@cache
def option(backend: str, name: str) -> SweepKey | None:
    """Looks up one backend's `backend.NAME`, or `backend.NAME.ENTRY` for an option that is a mapping."""
    _, given, *entry = name.split(".", 2)
    found = plugins.backend(backend).options.get(given)
    if found is None:
        return None
    if not entry:
        return SweepKey(name, found.type, found.help, found.default)
    for kind in (found.type, *get_args(found.type)):
        if getattr(kind, "__origin__", None) in (dict, Mapping):
            return SweepKey(name, get_args(kind)[1], found.help)
    return None


def known_names() -> list[str]:
    """The names of all keys and options, from which a misspelt one gets its suggestion."""
    options = (f"backend.{name}" for backend in plugins.backends().values() for name in backend.options)
    budgets = (f"budget.{side}{name}" for side in ("", "at_least.") for name in BUDGET_COLUMNS)
    return [*(key.name for key in KEYS), *dict.fromkeys(options), *budgets]
