"""Checks and applies the `exclude` key, which leaves combinations out of a sweep."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from glob import has_magic
from pathlib import Path
from typing import Any

from inferlap import plugins
from inferlap.errors import nearest
from inferlap.job import Model
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import Setting, flatten, unknown_key
from inferlap.sweep.composing.blocks import Block
from inferlap.sweep.composing.catalog import Catalog
from inferlap.sweep.composing.composition import COMMAND_LINE
from inferlap.sweep.syntax import grammar
from inferlap.sweep.syntax.documents import as_list


class ExclusionRules:
    """The rules of `exclude`. A combination is left out if, for every key of one rule, it has a listed value."""

    def __init__(self, setting: Setting | None, catalog: Catalog, models: Sequence[tuple[Block, Model]]) -> None:
        self._rules: list[list[Setting]] = []
        if setting is None:
            return
        for rule in as_list(setting.value):
            if rule is not None and not isinstance(rule, Mapping):
                raise setting.error("exclude takes a list of mappings, such as [{device: opencl, threads: 2}].")
            conditions = [_checked(each, catalog) for each in flatten(rule or {}, setting.origin, setting.rank)]
            conditions = [_in_sweep(each, models) if each.key == "model" else each for each in conditions]
            self._rules += [conditions] if conditions and all(each.value != [] for each in conditions) else []

    def matches(self, block: Block, model: Model, backend: str, values: Mapping[str, Any]) -> bool:
        return any(all(_holds(each, block, model, backend, values) for each in rule) for rule in self._rules)

    def written(self) -> list[dict[str, Any]]:
        """The rules as a sweep file gives them."""
        return [{each.key: each.value for each in rule} for rule in self._rules]


def _checked(condition: Setting, catalog: Catalog) -> Setting:
    key = keys.declared(condition.key)
    if key is None:
        raise unknown_key(condition.key, condition.origin)
    if key.role != "axis":
        raise condition.error(f"exclude cannot select by {condition.key}, which makes no cases.")
    if condition.key not in keys.GROUPS:
        if not keys.is_option(condition.key):
            validation.values(condition, key)
        return condition
    value = key.default if condition.value is None else condition.value
    if isinstance(value, str) and not condition.origin.holds(value):
        value = grammar.parse(value, condition.origin)
    names = [str(each) for each in as_list(value)]
    if condition.key == "model":
        return condition.with_value(
            [str(condition.origin.path(each)) if "/" in each and "://" not in each else each for each in names]
        )
    known = [*catalog.entries(condition.key), *(plugins.backend_names() if condition.key == "backend" else ())]
    for name in names:
        if name.casefold() not in map(str.casefold, known):
            raise condition.error(f"there is no {condition.key} {name} to exclude. {nearest(name, known)}")
    return condition.with_value([name.casefold() for name in names])


def _in_sweep(condition: Setting, models: Sequence[tuple[Block, Model]]) -> Setting:
    """Refuses a name that no model has. If the command line narrowed a wider sweep, the name is dropped instead."""
    known = {text for block, model in models for text in _model_texts(block, model)}
    known |= {name for block, _ in models for name in _given_names(block)}
    unknown = [name for name in condition.value if name not in known and not has_magic(name)]
    narrowed = any(block["model"].rank[0] == COMMAND_LINE for block, _ in models)
    if unknown and (condition.rank[0] == COMMAND_LINE or not narrowed):
        hint = nearest(Path(unknown[0]).name, [model.name for _, model in models])
        raise condition.error(f"there is no model {unknown[0]} to exclude. {hint}")
    return condition.with_value([name for name in condition.value if name not in unknown])


def _given_names(block: Block) -> Sequence[str]:
    return validation.values(block["model.name"], keys.key("model.name")) if "model.name" in block else ()


def _model_texts(block: Block, model: Model) -> list[str]:
    given, path = block["model"], model.bundle.path
    texts = (given.value, given.entry, model.name, path.name, path.stem, str(path), str(path.parent))
    return [each for each in texts if each]


def _holds(condition: Setting, block: Block, model: Model, backend: str, values: Mapping[str, Any]) -> bool:
    name = condition.key
    key = keys.for_backend(backend, name)
    if key is None:
        return False
    if name not in keys.GROUPS:
        return values.get(name, key.default) in validation.values(condition, key)
    if name == "model":
        texts = _model_texts(block, model)
        return any(text == pattern or fnmatch(text, pattern) for text in texts for pattern in condition.value)
    given = [block[name].value, block[name].entry] if name in block else [key.default]
    return any(str(each).casefold() in condition.value for each in (*given, backend if name == "backend" else None))
