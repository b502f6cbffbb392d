"""Decides whose a root key is: inferlap's or the user's.

A sweep may hold variables of its own, under any name that version 0.2.0 did not have. So a root key that inferlap has
gained since, such as `target`, starts as a variable, and is claimed only where its value has inferlap's form.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from difflib import get_close_matches

from inferlap.errors import ConfigError
from inferlap.job import TargetSpec
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import Setting, Settings, claimed, is_variable, unknown_key
from inferlap.sweep.composing import hydra_keys, targets
from inferlap.sweep.composing.composition import ComposedSweep
from inferlap.sweep.composing.interpolation import COMPUTED, interpolate, is_pending


class Claims:
    """A sweep's variants with the new root keys claimed, and its targets."""

    def __init__(self, composed: ComposedSweep) -> None:
        self._doubts: dict[str, ConfigError] = {}
        self.variants = [self._claim(each) for each in composed.variants]
        self.targets: tuple[TargetSpec, ...] = (TargetSpec(),)
        with self._trying(targets.ROOT):
            self.targets = targets.read(composed.variants, composed.catalog)

    def check_variables(self, used: Collection[str], in_entries: Iterable[Setting] = ()) -> None:
        """Refuses a variable as a mistake, unless it is among the keys that are `used` or is plainly meant."""
        for setting in in_entries:
            self._check(setting, used, ())
        for settings in self.variants:
            packages = {re.split("[./]", name.rpartition("@")[2])[0] for name in hydra_keys.choices(settings)}
            for setting in settings.values():
                if setting.is_variable:
                    self._check(setting, used, packages)

    def _check(self, setting: Setting, used: Collection[str], packages: Collection[str]) -> None:
        root, *rest = setting.key.lower().split(".")
        if root in keys.GROUPS:
            if rest[0] not in used and f"{root}.{rest[0]}" not in used:
                raise unknown_key(setting.key, setting.origin)
            return
        if root in used or root.startswith(("_", "x-", "$")):
            return
        if root in self._doubts:
            raise self._doubts[root]
        if root in (*keys.NEW_ROOTS, targets.ROOT, "hydra"):
            return
        # A team's folder has groups for other programs, and a computed name may be that of any variable.
        if (setting.root not in packages and COMPUTED not in used) or _is_misspelt(root):
            raise unknown_key(setting.key, setting.origin)
        fields = setting.value if isinstance(setting.value, Mapping) and setting.root in packages else {}
        if ours := [name for name in fields if name != "name" and not is_variable(name)]:
            raise setting.origin.of(fields, ours[0]).error(
                f"{ours[0]} would do nothing as {setting.key}.{ours[0]}. Start the file with `# @package _global_`."
            )

    @contextmanager
    def _trying(self, root: str) -> Iterator[None]:
        """Keeps the reason why a root is not in inferlap's form, which is an error if nothing else uses the root."""
        try:
            yield
        except ConfigError as error:
            self._doubts.setdefault(root, error)

    def _claim(self, settings: Settings) -> Settings:
        for root in keys.NEW_ROOTS:
            with self._trying(root):
                settings = _claimed(root, settings)
        return settings


def _claimed(root: str, settings: Settings) -> Settings:
    """Claims all the settings under a root. Raises `ConfigError` for one that is no key, or has no fit value."""
    bare, ours = settings.get(root), dict(settings)
    for setting in _under(root, settings):
        is_switched_off = bare and bare.value in (None, False) and setting.rank < bare.rank
        ours[setting.key] = setting.with_value(None) if is_switched_off else claimed(setting)
    for done in interpolate(ours, [root] if bare else [], datetime.now()):
        for setting in _under(root, done):
            key = keys.declared(setting.key)
            if key is None or (key.name == root and key.type is bool and type(setting.value) in (int, float)):
                raise unknown_key(setting.key, setting.origin)
            if not is_pending(setting):
                validation.values(setting, key)
    return ours


def _under(root: str, settings: Settings) -> list[Setting]:
    return [each for each in settings.values() if each.root.lower() == root and each.value is not None]


def _is_misspelt(root: str) -> bool:
    known = {*keys.ROOTS, *(name.rpartition(".")[2] for name in keys.known_names())}
    return bool(get_close_matches(root, known, cutoff=0.8))
