"""Turns a tool's flags into a plan of one case."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inferlap.benchmark_model import Tool, layers
from inferlap.benchmark_model.flags import values
from inferlap.errors import ConfigError
from inferlap.graph import Graph, InputSetting, InputSpec
from inferlap.job import ALL_THREADS, Case, Plan
from inferlap.sweep.finding.models import format_named
from inferlap.sweep.planning import plan
from inferlap.sweep.syntax.grammar import escape

MAX_RUNS = 10_000_000
"""The most inferences of one loop, since every sample is kept."""
_NO_TIME_LIMIT_SECS = 86_400
_TOOLS: dict[str, Tool] = {
    "tflite": "tflite",
    "graphdef": "tensorflow",
    "savedmodel": "tensorflow",
    "keras": "tensorflow",
}


@dataclass(frozen=True)
class ToolRequest:
    """What a `benchmark-model` command asks for: the tool, its flags, and the plan that measures it."""

    tool: Tool
    flags: Mapping[str, Any]
    """Every flag of the tool."""
    given: frozenset[str]
    """The flags that the command line named."""
    plan: Plan
    graph: Graph | None
    """The model's graph. Only the tool for frozen graphs needs it."""

    @property
    def case(self) -> Case:
        return self.plan.cases[0]

    @property
    def profile_is_csv(self) -> bool:
        return bool(self.flags["profiling_output_csv_file"]) or self.flags["op_profiling_output_mode"] == "csv"

    @property
    def profile_file(self) -> Path | None:
        given = self.flags.get("profiling_output_csv_file") or self.flags.get("op_profiling_output_file")
        return Path(os.path.expanduser(given)) if given else None  # noqa: PTH111 (Path's raises for an unknown user)


class _SweepBuilder:
    """Gathers the model's settings from the flags, and plans the sweep of one case with them."""

    def __init__(self, graph: str, overrides: Sequence[str]) -> None:
        self._overrides = overrides
        self.model: dict[str, Any] = {"path": graph}

    def plan(self, **sweep: Any) -> Plan:
        planned = plan(escape({"model": self.model, **sweep}), *self._overrides)
        if len(planned.cases) != 1:
            raise ConfigError(f"That is {len(planned.cases)} cases, and benchmark-model times one. Use `inferlap run`.")
        return planned

    def add(self, inputs: layers.Inputs) -> None:
        for name, setting in inputs.items():
            if setting:
                self.model.setdefault("inputs", {}).setdefault(name, {}).update(setting)

    def graph(self, shaped: layers.Inputs | None = None) -> Graph:
        """Reads the model's graph with these tensors as its inputs, though they may be inner ones."""
        (case,) = self.plan().cases
        read = format_named(case.model.format).read
        assert read, case.model.format
        inputs = {name: InputSetting(**setting) for name, setting in (shaped or {}).items()}
        return read(case.model.bundle.path, replace(case.request, inputs=inputs))


def request(given: Mapping[str, str | None], overrides: Sequence[str]) -> ToolRequest:
    """Chooses the tool by the model's format, checks the given flags, and plans the case. Raises `ConfigError`."""
    if not (path := given.get("graph")):
        raise ConfigError("Name the model: --graph=FILE.")
    builder = _SweepBuilder(path, overrides)
    model = builder.plan().cases[0].model
    if (tool := _TOOLS.get(model.format)) is None:
        raise ConfigError(f"{model.name} is {format_named(model.format).title}. Use: inferlap run model={path}")
    flags = values(tool, given)
    if flags["num_threads"] < ALL_THREADS:
        raise ConfigError("--num_threads takes a count, or -1 for the tool's default.")
    if tool == "tflite":
        _add_tflite_inputs(builder, flags)
        sweep, graph = _tflite(flags), None
    else:
        sweep, graph = _tensorflow(flags), _add_tensorflow_layers(builder, flags)
    tags = {"benchmark_name": flags["benchmark_name"]} if flags["benchmark_name"] else {}
    return ToolRequest(tool, flags, frozenset(given), builder.plan(**sweep, tags=tags), graph)


def _tflite(flags: Mapping[str, Any]) -> dict[str, Any]:
    _check_tflite(flags)
    backend: dict[str, Any] = {"name": "auto"}
    if flags["use_xnnpack"] is not None:
        backend["xnnpack"] = flags["use_xnnpack"]
    if flags["use_gpu"]:
        backend |= {"fp16": flags["gpu_precision_loss_allowed"], "cpu_fallback": True}
    if flags["external_delegate_path"]:
        backend |= {"delegate": flags["external_delegate_path"], "delegate_options": _delegate_options(flags)}
    limits = {name: max(flags[name], 0) for name in ("num_runs", "min_secs", "warmup_runs", "warmup_min_secs")}
    limits |= {"max_secs": flags["max_secs"], "run_delay_secs": max(flags["run_delay"], 0)}
    return {
        "backend": backend,
        "device": "gpu" if flags["use_gpu"] else "cpu",
        # Left to itself, the interpreter takes one thread.
        "threads": max(flags["num_threads"], 1),
        "protocol": {"name": "tflite", "max_samples": MAX_RUNS, **limits},
        "profile": flags["enable_op_profiling"],
    }


def _check_tflite(flags: Mapping[str, Any]) -> None:
    if (mode := flags["op_profiling_output_mode"]) not in ("stdout", "csv"):
        raise ConfigError(f"--op_profiling_output_mode={mode} cannot be honoured: choose stdout or csv.")
    if flags["max_secs"] <= 0 or (flags["num_runs"] <= 0 and flags["min_secs"] <= 0):
        raise ConfigError("That is no run at all. Give --max_secs, and --num_runs or --min_secs, a value above 0.")
    for needing, needed in (
        ("op_profiling_output_file", "enable_op_profiling"),
        ("profiling_output_csv_file", "enable_op_profiling"),
        ("external_delegate_options", "external_delegate_path"),
    ):
        if flags[needing] and not flags[needed]:
            raise ConfigError(f"--{needing} does nothing without --{needed}.")


def _delegate_options(flags: Mapping[str, Any]) -> dict[str, str]:
    pairs = [item.partition(":") for item in layers.listed(flags["external_delegate_options"], ";") if item]
    if not all(key and colon for key, colon, _ in pairs):
        raise ConfigError("--external_delegate_options takes key:value;key:value.")
    return {key: value for key, _, value in pairs}


def _real_names(names: Sequence[str], specs: Sequence[InputSpec]) -> dict[str, str]:
    """Maps the names in `--input_layer` to the model's. The tool takes inputs in order, whatever they are called."""
    own = [spec.name for spec in specs]
    if {name for spec in specs for name in (spec.name, *spec.aliases)}.issuperset(names):
        return {name: name for name in names or own}
    if len(names) != len(own):
        raise ConfigError(f"--input_layer: the model's inputs are {', '.join(own)}.")
    for name, real in zip(names, own, strict=True):
        if name != real:
            print(f"--input_layer: {name} stands for the model's input in that place, {real}.", file=sys.stderr)
    return dict(zip(names, own, strict=True))


def _add_tflite_inputs(builder: _SweepBuilder, flags: Mapping[str, Any]) -> None:
    if flags["signature_to_run_for"]:
        builder.model["signature"] = flags["signature_to_run_for"]
    names = layers.listed(flags["input_layer"])
    real = _real_names(names, builder.graph().input_specs) if names or flags["input_layer_shape"] else {}
    names = names or list(real)
    # A file outranks a range.
    contents = layers.ranges(flags["input_layer_value_range"]) | layers.files(flags["input_layer_value_files"])
    for inputs in (layers.shaped(flags, names), contents):
        builder.add({real.get(name, name): setting for name, setting in inputs.items()})


def _tensorflow(flags: Mapping[str, Any]) -> dict[str, Any]:
    if flags["max_num_runs"] <= 0 and flags["max_time"] <= 0:
        raise ConfigError("That would never end. Give --max_num_runs or --max_time a value above 0.")
    protocol = {
        "name": "tensorflow",
        "max_samples": MAX_RUNS,
        "num_runs": flags["max_num_runs"] if flags["max_num_runs"] > 0 else MAX_RUNS,
        "max_secs": flags["max_time"] if flags["max_time"] > 0 else _NO_TIME_LIMIT_SECS,
        "warmup_runs": max(flags["warmup_runs"], 0),
        "run_delay_secs": max(flags["inference_delay"], 0),
    }
    return {"threads": flags["num_threads"] or ALL_THREADS, "protocol": protocol, "profile": True}


def _add_tensorflow_layers(builder: _SweepBuilder, flags: Mapping[str, Any]) -> Graph:
    if outputs := layers.listed(flags["output_layer"]) + layers.listed(flags["target_layer"]):
        builder.model["outputs"] = outputs
    names = layers.listed(flags["input_layer"]) or [spec.name for spec in builder.graph().input_specs]
    shaped = layers.shaped(flags, names)
    graph = builder.graph(shaped)
    builder.add(shaped)
    builder.add(layers.filled(flags, names, graph))
    return graph
