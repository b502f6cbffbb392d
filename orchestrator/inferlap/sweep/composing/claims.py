"""Decides whose a root key is: inferlap's or the user's.

A sweep may hold variables of its own, under any name that version 0.2.0 did not have. So a root key that inferlap has
gained since, such as `target`, starts as a variable, and is claimed only where its value has inferlap's form.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime

from inferlap.errors import ConfigError
from inferlap.job import TargetSpec
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import Setting, Settings, claimed, unknown_key
from inferlap.sweep.composing import targets
from inferlap.sweep.composing.composition import ComposedSweep
from inferlap.sweep.composing.interpolation import interpolate, is_pending


class Claims:
    """A sweep's variants with the new root keys claimed, and its targets."""

    def __init__(self, composed: ComposedSweep) -> None:
        self._doubts: dict[str, ConfigError] = {}
        self.variants = [self._claim(each) for each in composed.variants]
        self.targets: tuple[TargetSpec, ...] = (TargetSpec(),)
        with self._trying(targets.ROOT):
            self.targets = targets.read(composed.variants, composed.catalog)

    def check_variables(self, used: Collection[str]) -> None:
        """Refuses a variable as a mistake, unless something interpolates it or it only holds anchors."""
        for setting in (each for settings in self.variants for each in settings.values() if each.is_variable):
            root = setting.root.lower()
            if root in map(str.lower, used) or root.startswith(("_", "x-", "$")):
                continue
            if root in self._doubts:
                raise self._doubts[root]
            if root not in (*keys.NEW_ROOTS, targets.ROOT):
                raise unknown_key(setting.key, setting.origin)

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
                settings = {**settings, **{each.key: each for each in _in_form(root, settings)}}
        return settings


def _in_form(root: str, settings: Settings) -> Iterator[Setting]:
    """Claims all the settings under a root. Raises `ConfigError` for one that is no key, or has no fit value."""
    bare = settings.get(root)
    if bare and is_pending(bare):
        settings = next(interpolate(settings, [root], datetime.now()))
    for setting in (each for each in settings.values() if each.root.lower() == root and each.value is not None):
        if bare and bare.value in (None, False) and setting.rank < bare.rank:
            yield setting.with_value(None)
            continue
        yield (ours := claimed(setting))
        if ours.value is not None and not is_pending(ours):
            validation.values(ours, key := keys.key(ours.key))
            if key.type is bool and type(ours.value) in (int, float) and ours.key == root:
                raise ours.error(f"{root} cannot be {ours.value}. Give true or false.")
