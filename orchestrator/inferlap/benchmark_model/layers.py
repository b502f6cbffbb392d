"""Turns the flags that describe inputs into a sweep's `inputs`."""

import re
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from inferlap.errors import ConfigError
from inferlap.graph import Graph

Inputs = dict[str, dict[str, Any]]

_TYPE_NAMES = {"float": "float32", "double": "float64", "half": "float16", "quint8": "uint8", "qint8": "int8"}
_RANGE = re.compile(r"([^,]+),\s*(-?[\d.]+),\s*(-?[\d.]+)(?::|$)")
_LONE_COLON = re.compile(r"(?<![:\\]):(?!:)")


def listed(text: str, separator: str = ",") -> list[str]:
    """Splits a flag's text into its items."""
    return [each.strip() for each in text.split(separator)] if text else []


def _numbers(flag: str, text: str, kind: Callable[[str], Any]) -> list[Any]:
    try:
        return [kind(each) for each in listed(text)]
    except ValueError:
        raise ConfigError(f"--{flag}: {text} is not a list of numbers, such as 1,224,224,3.") from None


def _one_each(flag: str, items: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    if items and len(items) != len(names):
        raise ConfigError(
            f"--{flag} has {len(items)} entries, for the {len(names)} inputs {', '.join(names)}. Give one each, as in "
            "--input_layer=a,b --input_layer_shape=1,224,224,3:1,20."
        )
    return dict(zip(names, items, strict=False))


def shaped(flags: Mapping[str, Any], names: Sequence[str]) -> Inputs:
    """Returns the named inputs, each with its shape from `--input_layer_shape` if that is given."""
    inputs: Inputs = {name: {} for name in names}
    for name, text in _one_each("input_layer_shape", listed(flags["input_layer_shape"], ":"), names).items():
        inputs[name]["shape"] = _numbers("input_layer_shape", text, int)
        if any(size < 0 for size in inputs[name]["shape"]):
            raise ConfigError(f"--input_layer_shape: replace the -1 in {text} with the size to measure.")
    return inputs


def ranges(text: str) -> Inputs:
    """Parses `--input_layer_value_range`, such as `a,0,9:b,1,2`."""
    if _RANGE.sub("", text):
        raise ConfigError(f"--input_layer_value_range: {text} is not of the form name,low,high:name,low,high.")
    flag = "input_layer_value_range"
    return {name: {"range": _numbers(flag, f"{low},{high}", float)} for name, low, high in _RANGE.findall(text)}


def files(text: str) -> Inputs:
    """Parses `--input_layer_value_files`, such as `a:path,b:path`, where `::` or `\\:` is a colon in a name."""
    pairs = [[re.sub(r"[:\\]:", ":", part) for part in _LONE_COLON.split(item)] for item in listed(text)]
    if any(len(pair) != 2 for pair in pairs):
        raise ConfigError(f"--input_layer_value_files: {text} is not of the form name:path,name:path. Write : as ::.")
    return {name: {"file": path} for name, path in pairs}


def filled(flags: Mapping[str, Any], names: Sequence[str], graph: Graph) -> Inputs:
    """Returns each input's values as the tool for frozen graphs fills them: the given ones first, then zeros."""
    types = _one_each("input_layer_type", listed(flags["input_layer_type"]), names)
    texts = listed(flags["input_layer_values"], ":")
    values = _one_each("input_layer_values", texts + [""] * (len(names) - len(texts)), names)
    inputs: Inputs = {}
    for spec, place in zip(graph.input_specs, graph.inputs, strict=True):
        name = next((each for each in (spec.name, *spec.aliases) if each in names), spec.name)
        if (asked := types.get(name, spec.dtype)) != spec.dtype and _TYPE_NAMES.get(asked) != spec.dtype:
            raise ConfigError(f"--input_layer_type says {asked}, but the input {name} is {spec.dtype}.")
        given, shape = values.get(name, ""), graph.tensors[place].shape or ()
        if spec.dtype == "string" and given:
            raise ConfigError(f"--input_layer_values cannot fill the string input {name}. Use `inferlap run`'s file:.")
        if spec.dtype != "string":
            inputs[name] = {"value": _padded(name, _numbers("input_layer_values", given, float), shape, spec.dtype)}
    return inputs


def _padded(name: str, first: Sequence[float], shape: Sequence[int], dtype: str) -> Any:
    if len(first) > prod(shape):
        raise ConfigError(f"--input_layer_values has {len(first)} values for {name}, which holds {prod(shape)}.")
    if not any(first):
        return 0
    return (
        np.pad(first, (0, prod(shape) - len(first))).reshape(shape).astype(float if "float" in dtype else int).tolist()
    )
