"""The JSON Schema of sweep files. It describes their clean form; inferlap itself takes looser ones too."""

from typing import Any

from pydantic import TypeAdapter

from inferlap import plugins
from inferlap.sweep.checking import keys, units
from inferlap.sweep.checking.keys import SweepKey
from inferlap.sweep.composing.catalog import FOLDERS, Catalog

Schema = dict[str, Any]

_TEXT = {"type": ["string", "number", "boolean"]}
_QUANTITY = {"type": "string", "pattern": r"^-?[\d.]+ ?\D+$"}
_FREE_NAMES = {"^(_|x-)": {"description": "A value of your own, for anchors and interpolations."}}


def all_keys() -> list[SweepKey]:
    """Every key that a sweep may set, with the options of the installed backends."""
    return [*keys.KEYS, *keys.TARGET_KEYS, *_options()]


def json_schema() -> Schema:
    """Builds the schema, with the options of the installed backends."""
    declared = all_keys()
    case_keys = _fields([key for key in declared if key.role != "sweep"], "")
    hydra = {
        "matrix": _ref("matrix"),
        "defaults": {"type": "array", "description": "Hydra's defaults list."},
        "hydra": {"type": "object", "description": "`sweeper.params`, `sweep.dir` and `job.env_set`."},
        "sweep": {"type": "string", "description": "A `conf/sweep` entry to build on."},
    }
    definitions = {
        "computed": {"type": ["null", "string"], "pattern": r"\$\{|^\w+\(.*\)$|,"},
        "matrix": case_keys,
        **{f"{group}-mapping": _entry(group, declared, case_keys) for group in keys.GROUPS},
        **{key.name: _value(key) for key in declared},
    }
    definitions["target"]["anyOf"] += [{"type": "array"}, {"type": "object"}]
    root = _merged(_fields(declared, ""), _closed(hydra) | {"patternProperties": _FREE_NAMES})
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "inferlap sweep"}
    return head | root | {"$defs": definitions}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _options() -> list[SweepKey]:
    found: dict[str, list[SweepKey]] = {}
    for backend, described in plugins.backends().items():
        for name in described.options:
            if key := keys.option(backend, f"backend.{name}"):
                found.setdefault(name, []).append(key)
    return [_either(alike) for alike in found.values()]


def _either(alike: list[SweepKey]) -> SweepKey:
    """Merges the options of one name into one key, since the name may mean a different thing to each backend."""
    first, *others = alike
    kind = first.type
    for other in others:
        kind |= other.type
    return SweepKey(first.name, kind, " ".join(dict.fromkeys(each.help for each in alike)))


def _fields(declared: list[SweepKey], prefix: str) -> Schema:
    """The mapping under a prefix, where a key may be written nested or with dots."""
    schema = _closed({})
    within = {key.name.removeprefix(prefix): key for key in declared if key.name.startswith(prefix)}
    for name, key in within.items():
        if key.name.startswith("budget.") and name == "*":
            schema["properties"] |= dict.fromkeys(keys.BUDGET_COLUMNS, _ref(key.name))
        elif "*" in name:
            schema["patternProperties"]["^" + name.replace(".", r"\.").replace("*", ".+") + "$"] = _ref(key.name)
        else:
            schema["properties"][name] = _ref(key.name)
    for section in dict.fromkeys(name.partition(".")[0] for name in within if "." in name):
        if section == "*":
            schema["additionalProperties"] = _fields(declared, f"{prefix}*.")
        elif prefix or section not in (*keys.GROUPS, "target"):
            bare = schema["properties"].get(section, _ref("computed"))
            schema["properties"][section] = {"anyOf": [_fields(declared, f"{prefix}{section}."), bare]}
    return schema


def _entry(group: str, declared: list[SweepKey], case_keys: Schema) -> Schema:
    own = _fields(declared, f"{group}.")
    own["properties"][keys.GROUPS[group]] = {"type": "string"}
    if group == "model":
        return _merged(case_keys, own)
    # The other groups' mappings may hold a case's keys too, but seldom do, so only their names are checked.
    others: Schema = {f"^({'|'.join(keys.ROOTS)})(\\.|$)": {}} if group != "executor" else {}
    return own | {"patternProperties": others}


def _value(key: SweepKey) -> Schema:
    if key.name in FOLDERS:
        names = {"type": "string", "examples": Catalog([]).entries(key.name)}
        forms = [names, _ref(f"{key.name}-mapping") if key.name in keys.GROUPS else {"type": "object"}]
        forms += [{"type": "array"}] if key.name == "counters" else []
    elif key.name == "exclude":
        forms = [_ref("matrix")]
    else:
        forms = [_TEXT if key.type is str else TypeAdapter(key.type).json_schema()]
        forms += [{"type": "integer"}] if key.name == "cores" else []
        forms += [_QUANTITY] if units.of(key.name) else []
    forms.append(_ref("computed"))
    if key.role == "axis" or key.name in ("counters", "exclude"):
        forms.append({"type": "array", "items": {"anyOf": list(forms)}})
    return {"description": key.help, **({} if key.default is None else {"default": key.default}), "anyOf": forms}


def _closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "patternProperties": {}, "additionalProperties": False}


def _merged(*schemas: Schema) -> Schema:
    merged = _closed({})
    for schema in schemas:
        for part in ("properties", "patternProperties"):
            merged[part] |= schema[part]
    return merged
