"""The JSON Schema of sweep files. It describes their clean form; inferlap itself takes looser ones too."""

from typing import Any

from pydantic import TypeAdapter

from inferlap import plugins
from inferlap.sweep import keys
from inferlap.sweep.catalog import Catalog
from inferlap.sweep.keys import Key

Schema = dict[str, Any]

_TEXT = {"type": ["string", "number", "boolean"]}
_COMPUTED = {"$ref": "#/$defs/computed"}
_FREE_NAMES = {"^(_|x-)": {"description": "A value of your own, for anchors and interpolations."}}


def json_schema() -> Schema:
    """With the options of the installed backends."""
    declared = [*keys.KEYS, *_options()]
    of_cases = [key for key in declared if key.role != "sweep"]
    case_keys = _fields(of_cases, "")
    sweep_keys = _fields([key for key in declared if key.role == "sweep"], "")
    shared = _closed({name: {"$ref": f"#/$defs/matrix/properties/{name}"} for name in case_keys["properties"]})
    shared["patternProperties"] = case_keys["patternProperties"]
    hydra = {
        "matrix": {"$ref": "#/$defs/matrix"},
        "defaults": {"type": "array", "description": "Hydra's defaults list."},
        "hydra": {"type": "object", "description": "`sweeper.params` and `sweep.dir`."},
        "sweep": {"type": "string", "description": "A `conf/sweep` entry to build on."},
    }
    root = _merged(shared, sweep_keys, _closed(hydra) | {"patternProperties": _FREE_NAMES})
    entries = {group: _entry(group, declared, shared) for group in keys.GROUPS}
    computed = {"type": ["null", "string"], "pattern": r"\$\{|^\w+\(.*\)$|,"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "inferlap sweep",
        **root,
        "$defs": {"computed": computed, "matrix": case_keys, **entries},
    }


def _options() -> list[Key]:
    found: dict[str, list[Key]] = {}
    for backend, described in plugins.backends().items():
        for name in described.options:
            found.setdefault(name, []).append(keys.option(backend, f"backend.{name}") or keys.key(name))
    return [_either(alike) for alike in found.values()]


def _either(alike: list[Key]) -> Key:
    """One option name may mean a different thing to each backend."""
    first, *others = alike
    kind = first.type
    for other in others:
        kind |= other.type
    return Key(first.name, kind, " ".join(dict.fromkeys(each.help for each in alike)))


def _fields(declared: list[Key], prefix: str) -> Schema:
    """The mapping under a prefix, where a key may be written nested or with dots."""
    schema = _closed({})
    within = {key.name.removeprefix(prefix): key for key in declared if key.name.startswith(prefix)}
    for name, key in within.items():
        if key.name == "budget.*":
            schema["properties"] |= {name.replace("*", column): _value(key) for column in keys.BUDGET_COLUMNS}
        elif "*" in name:
            schema["patternProperties"]["^" + name.replace(".", r"\.").replace("*", ".+") + "$"] = _value(key)
        else:
            schema["properties"][name] = _value(key)
    for section in dict.fromkeys(name.partition(".")[0] for name in within if "." in name):
        if section == "*":
            schema["additionalProperties"] = _fields(declared, f"{prefix}*.")
        elif prefix or section not in keys.GROUPS:
            schema["properties"][section] = {"anyOf": [_fields(declared, f"{prefix}{section}."), _COMPUTED]}
    return schema


def _entry(group: str, declared: list[Key], case_keys: Schema) -> Schema:
    own = _fields(declared, f"{group}.")
    own["properties"][keys.GROUPS[group]] = {"type": "string"}
    return own if group == "executor" else _merged(case_keys, own)


def _value(key: Key) -> Schema:
    if key.name in (*keys.GROUPS, "counters", "memory"):
        names = {"type": "string", "examples": Catalog([]).entries(key.name)}
        forms = [names, {"$ref": f"#/$defs/{key.name}"} if key.name in keys.GROUPS else {"type": "object"}]
        forms += [{"type": "array"}] if key.name == "counters" else []
    elif key.name == "exclude":
        forms = [{"$ref": "#/$defs/matrix"}]
    else:
        forms = [_TEXT if key.type is str else TypeAdapter(key.type).json_schema()]
        forms += [{"type": "integer"}] if key.name == "cores" else []
    forms.append(_COMPUTED)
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
