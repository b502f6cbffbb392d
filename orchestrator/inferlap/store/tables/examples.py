"""The quality pass's scores, one example at a time."""

from dataclasses import dataclass

from inferlap.store.tables.base import CaseRow, column


@dataclass(frozen=True, kw_only=True)
class ExampleRow(CaseRow):
    """A row per case and example of the quality pass."""

    table = "examples"

    example: str | None = column("The example's file within the data, or its number, counted from 0.")
    cosine: float | None = column("The cosine between its outputs and the reference's.")
    sqnr_db: float | None = column("The reference's outputs over the error, in decibels. Infinite without an error.")
    top1: int | None = column("The place of the largest output.")
    reference_top1: int | None = column("The same for the reference.")
    label: int | None = column("The place that the labels call right.")
    error: str | None = column("Why the example could not be read. It then counts in no figure.")
