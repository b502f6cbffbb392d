"""Reads the budget and the objective that `show` and `report` apply to stored results."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from inferlap.errors import ConfigError
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import under
from inferlap.sweep.composing.claims import Claims
from inferlap.sweep.composing.composition import compose
from inferlap.sweep.composing.words import read


class Terms(NamedTuple):
    """What the words ask for. Each is None where they leave the stored one alone."""

    budget: Mapping[str, float] | None
    objective: str | None


def read_terms(overrides: Sequence[str]) -> Terms:
    """Takes overrides as `run` does, but only of `budget` and `tune`. Raises `ConfigError`."""
    request = read(overrides)
    roots = {key: keys.canonical(key.lstrip("+~")).partition(".")[0].lower() for key, _ in request.overrides}
    if others := [*request.models, *(key for key, root in roots.items() if root not in ("budget", "tune"))]:
        raise ConfigError(
            f"{others[0]} cannot apply to stored results. Only budget.* and tune.objective do; "
            "to pick cases, use --where."
        )
    claims = Claims(compose(request))
    claims.check_variables(())
    given = {name: each for name, each in claims.variants[0].items() if each.value is not None}
    budget = under("budget", {name: validation.single(given, name) for name in given if name.startswith("budget.")})
    return Terms(budget if "budget" in roots.values() else None, validation.single(given, "tune.objective"))
