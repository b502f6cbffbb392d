"""Gives a meaning to the keys under `hydra`, and to Hydra's own config groups."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferlap.sweep.checking.settings import SWEEPER_PARAMS, Setting, Settings, overlay
from inferlap.sweep.syntax.documents import Origin, as_list
from inferlap.sweep.syntax.grammar import escape

_RUN_DIR, _SWEEP_DIR = "hydra.run.dir", "hydra.sweep.dir"
_ENV_SET, _ENV_COPY = "hydra.job.env_set.", "hydra.job.env_copy"
_CHOICES = "hydra.runtime.choices"
_ACCEPTED = (
    *(_RUN_DIR, _SWEEP_DIR, "hydra.job.env_set", _ENV_COPY, SWEEPER_PARAMS, _CHOICES),
    # These say how Hydra names, logs and lays out its jobs, and so change nothing that is measured.
    *("hydra.job.name", "hydra.job.chdir", "hydra.job.config", "hydra.sweep.subdir", "hydra.output_subdir"),
    *("hydra.mode", "hydra.verbose", "hydra.sweeper.max_batch_size"),
    *("hydra.job_logging", "hydra.hydra_logging", "hydra.help", "hydra.hydra_help"),
)
_GROUPS_WITHOUT_EFFECT = ("job_logging", "hydra_logging", "help", "hydra_help", "output")


def check_group(group: str, option: Any, origin: Origin) -> None:
    """Refuses a choice in one of Hydra's own groups, such as `hydra/launcher`, unless it can be ignored."""
    name = group.removeprefix("hydra/")
    if name not in _GROUPS_WITHOUT_EFFECT and (name not in ("sweeper", "launcher") or option != "basic"):
        raise origin.error(f"{group} is not supported: inferlap sweeps by itself. For a cluster, use executor=ray.")


def meaning(name: str) -> str:
    """The key of inferlap's that one of Hydra's stands for. Any other name is returned as it is."""
    if name.startswith(_ENV_SET):
        return f"env.{name.removeprefix(_ENV_SET)}"
    return "out" if name in (_RUN_DIR, _SWEEP_DIR) else name


def of_choices(chosen: Mapping[str, Any], origin: Origin) -> Setting:
    """The setting that records which entry a defaults list took from each config group."""
    return Setting(_CHOICES, dict(chosen), origin, is_variable=True)


def choices(settings: Settings) -> Mapping[str, Any]:
    """The entry that the defaults list took from each config group."""
    return (settings[_CHOICES].value if _CHOICES in settings else None) or {}


def applied(settings: Settings, config_name: str | None, overrides: Sequence[str], typed: Origin) -> Settings:
    """Adds the keys that Hydra's stand for, and the values that `${hydra:...}` gives. Raises for an unsupported key."""
    given = {name: each for name, each in settings.items() if each.root == "hydra" and each.value not in (None, [], {})}
    for name, setting in given.items():
        if not any(f"{name}.".startswith(f"{each}.") for each in _ACCEPTED):
            raise setting.error(
                f"{name} is not supported. Of Hydra's own keys, a sweep takes {SWEEPER_PARAMS}, {_SWEEP_DIR} and "
                "hydra.job.env_set. Use --config-dir for a search path, and executor=ray for a launcher."
            )
        if f"{name}." in (_ENV_SET, f"{SWEEPER_PARAMS}."):
            raise setting.error(f"{name} takes a mapping.")
    if (
        _SWEEP_DIR in given
        and _RUN_DIR in given
        and (given[_RUN_DIR].origin != typed or given[_SWEEP_DIR].origin == typed)
    ):
        del given[_RUN_DIR]  # Every run is a multirun here, so only a `run.dir` that was typed can be meant.
    meant = [
        replace(each, key=meaning(name), is_variable=False) for name, each in given.items() if meaning(name) != name
    ]
    if copied := given.get(_ENV_COPY):
        meant += [Setting(f"env.{n}", f"${{oc.env:{n}}}", copied.origin, copied.rank) for n in as_list(copied.value)]
    job = {"name": "inferlap", "config_name": config_name, "override_dirname": ",".join(sorted(overrides))}
    facts = escape({"job": job, "overrides": {"task": list(overrides)}, "runtime": {"cwd": str(Path.cwd())}})
    facts["runtime"]["output_dir"] = "${out}"
    below = overlay({"hydra": Setting("hydra", facts, typed, (-1,), is_variable=True)}, meant)
    # An empty `out:` takes back the folder of an earlier file, but not one that is given beside it.
    beside = {(each.key, each.rank) for each in meant}
    empty = [each for each in settings.values() if each.value is None and (each.key, each.rank) in beside]
    return overlay(below, (each for each in settings.values() if each.removes or each not in empty))
