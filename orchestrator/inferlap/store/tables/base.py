"""What every table's declaration is made of.

A row class is the one declaration of its table: the Arrow schema, the JSON output and the docs are made from it.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

FORMAT_VERSION = 2

AnyRow = TypeVar("AnyRow", bound="Row")


def column(meaning: str) -> Any:
    """A column, null unless it is given. Its type is its annotation, and its unit is in its name."""
    return field(default=None, metadata={"meaning": meaning})


@dataclass(frozen=True, kw_only=True)
class Row:
    table: ClassVar[str]

    sweep_id: str | None = column("The sweep, one per results folder.")
    host: str | None = column("The node that measured; for a remote board, the board.")

    def with_columns(self: AnyRow, **columns: Any) -> AnyRow:
        """A copy with these values. It takes a tenth of the time of `dataclasses.replace`, which large graphs feel."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **columns)
        return copy


@dataclass(frozen=True, kw_only=True)
class CaseRow(Row):
    case_id: str | None = column("A hash of the model's content, its name, and each setting that can change a figure.")
    cohort_id: str | None = column("The attempt that the row came from. Cases that share it were timed together.")
