"""Makes cases out of a grid's points, and works out the axes that tell them apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from inferlap import plugins
from inferlap.errors import ConfigError
from inferlap.graph import InputRequest, InputSetting
from inferlap.job import Bundle, Case, Protocol
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import under
from inferlap.sweep.composing.blocks import Block
from inferlap.sweep.composing.catalog import Catalog
from inferlap.sweep.expanding import passes
from inferlap.sweep.expanding.identity import CaseIdentity, ProtocolFields, identify, protocol_fields
from inferlap.sweep.expanding.points import CaseGrid, GridPoint, group_value
from inferlap.sweep.finding.bundles import bundle

PASS_SETTINGS = tuple(key.name for key in keys.PASS_KEYS)
"""The keys of a case's `settings` that are no part of its id."""


class CaseDraft(NamedTuple):
    """A case whose id is known, but not yet its axes, which depend on the sweep's other cases."""

    point: GridPoint
    identity: CaseIdentity
    fields: Mapping[str, Any]

    def case(self, axes: Mapping[str, str]) -> Case:
        return Case(**self.fields, **self.identity._asdict(), axes=axes)


class CaseMaker:
    """Turns points into drafts of cases. What many of them share is worked out once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._bundles: dict[Path, Bundle] = {}
        self._labels: dict[CaseGrid, tuple[passes.PassesAndLabels, dict[str, Any]]] = {}
        self._protocols: dict[tuple[CaseGrid, str], tuple[Protocol, ProtocolFields]] = {}

    def draft(self, point: GridPoint) -> CaseDraft:
        grid, values = point.grid, point.values
        request = _request(under("model", values), values.get("batch"))
        files = {name: self._bundle(each.file, name, grid.block) for name, each in request.inputs.items() if each.file}
        python = values.get("backend.python")
        labels, of_passes = self._passes_and_labels(grid)
        protocol, of_protocol = self._protocol(grid, under("protocol", values))
        fields = {
            "model": point.model,
            "backend": grid.backend,
            "backend_is_auto": group_value(grid.block, "backend") == keys.AUTO,
            "device": group_value(grid.block, "device"),
            "options": _options(grid.backend, under("backend", values)),
            "python": python and str(python),
            "env": under("env", values),
            "request": request,
            "input_files": files,
            "protocol": protocol,
            **{name: values.get(name, getattr(Case, name)) for name in ("threads", "cores", "seed")},
            **vars(labels),
        }
        return CaseDraft(point, identify(fields, of_protocol, of_passes), fields)

    def _passes_and_labels(self, grid: CaseGrid) -> tuple[passes.PassesAndLabels, dict[str, Any]]:
        if grid not in self._labels:
            labels = passes.labels(grid.block, self._catalog)
            self._labels[grid] = labels, passes.written(labels.pass_settings, by_name=True)
        return self._labels[grid]

    def _protocol(self, grid: CaseGrid, given: dict[str, Any]) -> tuple[Protocol, ProtocolFields]:
        if (key := (grid, repr(given))) not in self._protocols:
            protocol = _protocol(grid.block, given, self._passes_and_labels(grid)[0].budget)
            self._protocols[key] = protocol, protocol_fields(protocol, given)
        return self._protocols[key]

    def _bundle(self, path: Path, name: str, block: Block) -> Bundle:
        if path not in self._bundles:
            if not path.is_file():
                raise block[f"model.inputs.{name}.file"].error(f"there is no file {path} for the input {name}.")
            self._bundles[path] = bundle(path)
        return self._bundles[path]


def axes(points: Sequence[GridPoint]) -> list[dict[str, str]]:
    """For each point, returns its value on each key that the sweep varies."""
    representatives = {(each.grid, each.title): each for each in points}
    named = {key: _groups(point) for key, point in representatives.items()}
    varied = [name for name in _groups(points[0]) if len({each[name] for each in named.values()}) > 1]
    alike: dict[tuple[str, ...], list[Mapping[str, tuple[Any, ...]]]] = {}
    for (grid, _), group in named.items():
        varied += [name for name, values in grid.axes.items() if len(values) > 1 and name not in varied]
        alike.setdefault(tuple(group.values()), []).append(grid.axes)
    for each in alike.values():
        varied += _distinguishing(each, varied)
    texts = ({name: named[p.grid, p.title].get(name) or _value_text(p, name) for name in varied} for p in points)
    return [{name: text for name, text in each.items() if text is not None} for each in texts]


def _groups(point: GridPoint) -> dict[str, str]:
    block = point.grid.block
    found = {
        name: (name in block and block[name].entry) or group_value(block, name)
        for name in ("backend", "device", "protocol")
    }
    return {"model": point.title, **found}


def _distinguishing(grids: Sequence[Mapping[str, Any]], known: Sequence[str]) -> list[str]:
    """The further keys that it takes to tell these grids apart, as when two mappings name one backend."""
    found: list[str] = []

    def kinds(names: Sequence[str]) -> int:
        return len({repr([grid.get(name) for name in names]) for grid in grids})

    for name in dict.fromkeys(name for grid in grids for name in grid) if len(grids) > 1 else ():
        if kinds([*known, *found, name]) > kinds([*known, *found]):
            found.append(name)
    return found


def _value_text(point: GridPoint, name: str) -> str | None:
    key = keys.for_backend(point.grid.backend, name)
    if key is None:
        return None
    return validation.as_text(keys.spelt(name, point.values.get(name, key.default)))


def _request(fields: Mapping[str, Any], batch: int | None) -> InputRequest:
    inputs: dict[str, dict[str, Any]] = {}
    for name, value in under("inputs", fields).items():
        tensor, _, field = name.rpartition(".")
        inputs.setdefault(tensor, {})[field] = value
    settings = {name: InputSetting(**given) for name, given in inputs.items()}
    named = {name: fields[name] for name in ("signature", "outputs", "phase", "tokens") if name in fields}
    return InputRequest(settings, under("dims", fields), batch, **named)


def _options(backend: str, given: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: given.get(name, each.default) for name, each in plugins.backend(backend).options.items()}
    for name, value in given.items():
        option, dot, entry = name.partition(".")
        if dot:
            options[option] = {**(options[option] or {}), entry: value}
    return options


def _protocol(block: Block, given: dict[str, Any], budget: Mapping[str, float]) -> Protocol:
    """Builds the protocol from the keys that were given, and adapts the defaults that depend on them."""
    loop = plugins.loop(given.get("loop", Protocol.loop))
    own = tuple(
        (name, given[name]) for name, each in loop.options.items() if given.get(name, each.default) != each.default
    )
    shared = {name: value for name, value in given.items() if hasattr(Protocol, name)}
    protocol = Protocol(group_value(block, "protocol"), **shared, options=own)
    if protocol.min_rounds > protocol.max_rounds:
        if "min_rounds" in given and "max_rounds" in given:
            raise block["protocol.min_rounds"].error("protocol.min_rounds is above protocol.max_rounds.")
        rounds = given.get("min_rounds") or protocol.max_rounds
        protocol = replace(protocol, min_rounds=rounds, max_rounds=rounds)
    try:
        protocol = loop.settle(protocol, budget)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if "timeout_secs" in given or not (length_secs := loop.length_secs(protocol)):
        return protocol
    return replace(protocol, timeout_secs=protocol.timeout_secs + length_secs)
