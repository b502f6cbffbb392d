"""Every use of Hydra, some of it private: its override grammar and its defaults lists.

`hydra.compose` is not used. It costs a tenth of a second per combination, forgets which file and line gave a value,
and imports whatever a config's `hydra.searchpath` names.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hydra import version
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.defaults_list import Overrides, _create_defaults_list
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser, create_functions
from hydra.core.override_parser.types import Glob, Override, RangeSweep
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from inferlap.sweep.syntax.documents import YamlMapping, from_python
from inferlap.sweep.syntax.limits import MAX_CASES, MAX_CONFIGS


def parse_value(text: str, options: Sequence[Sequence[str]]) -> tuple[Any, bool]:
    """Parses an override's value, and tells whether the result is the list of an axis's values. Raises ValueError."""
    functions = create_functions()
    # The order of an axis chooses the baseline, and a resumed sweep must find the same one.
    del functions.definitions["shuffle"], functions.functions["shuffle"]
    try:
        (override,) = OverridesParser(functions).parse_overrides([f"key={text}"])
    except HydraException as error:
        raise ValueError(" ".join(line for line in str(error).splitlines() if not line.startswith("See "))) from None
    if not override.is_sweep_override():
        return from_python(override.value()), False
    if override.is_interval_sweep():
        raise ValueError("an interval has no list of values. Use range(start,stop,step).")
    if isinstance(override._value, Glob):
        return next(filter(None, (override._value.filter(list(each)) for each in options)), []), True
    if isinstance(override._value, RangeSweep) and not override._value.step:
        raise ValueError("a range's step cannot be 0.")
    values = [Override._convert_value(each) for each in islice(override.sweep_iterator(), MAX_CASES + 1)]
    if len(values) > MAX_CASES:
        raise ValueError(f"a sweep's limit is {MAX_CASES:,} cases.")
    return from_python(values), True


@dataclass(frozen=True)
class IncludedConfig:
    """One config of an expanded defaults list."""

    name: str
    package: str
    parent: str | None


def expand_defaults(
    primary: str,
    overrides: Sequence[str],
    optional: Collection[str],
    load: Callable[[str], YamlMapping | None],
    entries: Callable[[str], Sequence[str]],
) -> tuple[list[IncludedConfig], dict[str, Any]]:
    """Lists the configs that make up `primary`, each overriding those before it, and each group's choice.

    An override of one of the `optional` groups need not match anything in the defaults list. Raises ValueError.
    """
    if not version.base_at_least("1.2"):
        version.setbase("1.3")
    repository = _Repository(load, entries)
    try:
        chosen = Overrides(repository, OverridesParser.create().parse_overrides(list(overrides)))
        found, _ = _create_defaults_list(repository, primary, chosen, prepend_hydra=False, skip_missing=False)
        for group in chosen.override_metadata.keys() & optional:
            chosen.override_metadata[group].used = True
        chosen.ensure_overrides_used()
        chosen.ensure_deletions_used()
    except (HydraException, OSError, OmegaConfBaseException, AssertionError) as error:
        raise ValueError(" ".join(str(error).partition("Config search path")[0].split())) from None
    except RecursionError:
        raise ValueError("its defaults lists include each other without end.") from None
    included = [IncludedConfig(each.config_path, each.package or "", each.parent) for each in found if each.config_path]
    return included, chosen.known_choices


class _Repository(ConfigRepository):
    """Shows Hydra only the defaults lists and package headers of files that inferlap has read."""

    def __init__(self, load: Callable[[str], YamlMapping | None], entries: Callable[[str], Sequence[str]]) -> None:
        self.sources = []
        self._load, self._entries, self._loads = load, entries, 0

    def load_config(self, config_path: str) -> ConfigResult | None:
        self._loads += 1
        # Hydra loads each config three times.
        if self._loads > 3 * MAX_CONFIGS:
            raise ValueError(f"its defaults lists draw in more than the limit of {MAX_CONFIGS:,} configs.")
        if (document := self._load(config_path)) is None:
            return None
        defaults = [dict(each) if isinstance(each, dict) else each for each in document.get("defaults") or []]
        return ConfigResult(
            provider="inferlap",
            path=config_path,
            config=OmegaConf.create(),
            header={"package": document.package},
            defaults_list=self._create_defaults_list(config_path, OmegaConf.create(defaults)),
        )

    def config_exists(self, config_path: str) -> bool:
        return self._load(config_path) is not None

    def group_exists(self, config_path: str) -> bool:
        return True  # Hydra asks only about overrides, and is given only those of groups.

    def get_group_options(self, group_name: str, results_filter: ObjectType | None = None) -> list[str]:
        return list(self._entries(group_name))
