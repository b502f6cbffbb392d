"""Pydantic's rules for `Annotated` types, in a form that does not import pydantic until a value is checked.

That import is the largest part of planning a small sweep, and one that sets no typed value can do without it.
"""

from collections.abc import Callable, Iterator
from typing import Any


class DeferredRule:
    """A call of one of pydantic's functions, such as `Field`, which is made when pydantic reads the type."""

    # With `__iter__`, this is the `GroupedMetadata` protocol of annotated-types, which pydantic unpacks.
    __is_annotated_types_grouped_metadata__ = True

    def __init__(self, name: str, *args: Any, **kwargs: Any) -> None:
        self._name, self._args, self._kwargs = name, args, kwargs

    def __iter__(self) -> Iterator[Any]:
        import pydantic

        rule = getattr(pydantic, self._name)(*self._args, **self._kwargs)
        return iter(rule.metadata if self._name == "Field" else [rule])


def bounds(**limits: float) -> DeferredRule:
    """Limits a number or a length, with the keywords of pydantic's `Field`."""
    return DeferredRule("Field", **limits)


def before(convert: Callable[[Any], Any]) -> DeferredRule:
    """Runs a function on the value as it was written. It returns the value to use, or raises `ValueError`."""
    return DeferredRule("BeforeValidator", convert)


def after(convert: Callable[[Any], Any]) -> DeferredRule:
    """Like `before`, but runs once the value has its type."""
    return DeferredRule("AfterValidator", convert)


def described_as(schema: dict[str, Any]) -> DeferredRule:
    """Replaces the type's JSON Schema."""
    return DeferredRule("WithJsonSchema", schema)
