"""Computes a case's id, which must be the same in every release so that stored results go on joining and resuming."""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from inferlap import plugins
from inferlap.job import Protocol

_FIRST_PROTOCOL = {
    "name": "default",
    "loop": "turns",
    "timeout_secs": 120.0,
    "build_timeout_secs": 1800.0,
    "max_secs": 60.0,
    "max_samples": 20_000,
    "rounds": None,
    "min_rounds": 10,
    "max_rounds": 40,
    "turns": 16,
    "warmup_ms": 20.0,
    "rewarm_ms": 5.0,
    "measure_ms": 5.0,
    "duration_secs": 30.0,
    "num_runs": 50,
    "min_secs": 1.0,
    "warmup_runs": 1,
    "warmup_min_secs": 0.5,
    "run_delay_secs": 0.0,
}
"""The protocol's keys and defaults in version 0.2.0. Every id holds these, so this table never changes."""

_encode = json.JSONEncoder(sort_keys=True, default=str, check_circular=False).encode


class ProtocolFields(NamedTuple):
    """What a protocol adds to the id and to the `settings` of each case that has it."""

    in_id: Mapping[str, Any]
    in_settings: Mapping[str, Any]


class CaseIdentity(NamedTuple):
    """The two fields of a `Case` that its other fields imply."""

    case_id: str
    settings: str


def protocol_fields(protocol: Protocol, given: Collection[str]) -> ProtocolFields:
    """Works out a protocol's part of an identity. `given` names the protocol's keys that the sweep set."""
    fields = {**vars(protocol)}
    of_loop = dict(fields.pop("options"))
    changed = {name: value for name, value in fields.items() if value != getattr(Protocol, name)} | of_loop
    released = {name: fields[name] for name in _FIRST_PROTOCOL}
    # Where the sweep left a key alone, the id has its first default, whatever the default is today.
    in_id = _FIRST_PROTOCOL | {name: released[name] for name in given if name in released} | changed
    return ProtocolFields(in_id, released | changed)


def identify(case: Mapping[str, Any], protocol: ProtocolFields, of_passes: Mapping[str, Any]) -> CaseIdentity:
    """Computes a case's id and its `settings` from its other fields, which `case` holds by name.

    `of_passes` joins the settings, but not the id. A setting that 0.2.0 did not have enters either only where it
    differs from its default.
    """
    request, declared = case["request"], plugins.backend(case["backend"]).options
    inputs = {
        name: {**vars(each), "file": case["input_files"][name].sha256 if each.file else None}
        for name, each in request.inputs.items()
    }
    model = {"name": case["model"].name, "sha256": case["model"].bundle.sha256, "format": case["model"].format}
    model |= {name: value for name in ("phase", "tokens") if (value := getattr(request, name))}
    options = {
        name: v for name, v in case["options"].items() if not declared[name].added or v != declared[name].default
    }
    identity = {
        "model": model
        | {"inputs": inputs, "dims": request.dims, "signature": request.signature, "outputs": request.outputs},
        "backend": {"name": case["backend"], "python": case["python"], **options},
        "device": case["device"],
        "threads": case["threads"],
        "cores": case["cores"],
        "batch": request.batch,
        "seed": case["seed"],
        "env": case["env"],
        "protocol": protocol.in_id,
    }
    case_id = hashlib.sha256(_encode(identity).encode()).hexdigest()[:16]
    return CaseIdentity(case_id, _encode({**identity, "protocol": protocol.in_settings, **of_passes}))
