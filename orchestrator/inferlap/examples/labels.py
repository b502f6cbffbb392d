"""Finds each example's label, and turns labels into places among a model's outputs. A bad one raises `ModelError`."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from numpy.typing import NDArray

from inferlap.errors import ModelError, nearest
from inferlap.job import Labels

_TITLES = ("label", "labels", "class", "target")
_WHOLE = re.compile(r"-?\d{1,15}(\.0*)?")

Names = Sequence[str | None]
"""Each example's label as it was written, or None if it has none."""


def of_folders(files: Sequence[str]) -> Names:
    """The sub-folder that each file is in, if all are in one."""
    return [name.partition("/")[0] for name in files] if all("/" in name for name in files) else []


def of_array(array: NDArray[Any]) -> Names:
    """From a class for each example, or from a row in which the class's place is the largest."""
    rows = array.reshape(len(array), -1)
    classes = rows[:, 0] if rows.shape[1] == 1 else rows.argmax(axis=1)
    return list((classes.astype(int) if classes.dtype == bool else classes).astype(str).tolist())


def of_table(path: Path, examples: Sequence[str]) -> Names:
    """From a CSV file with a column of examples and one of labels, or with only the labels in the examples' order."""
    rows = [cells for row in csv.reader(_lines(path)) if any(cells := [cell.strip() for cell in row])]
    if (width := min(map(len, rows), default=0)) < 2:
        if len(rows) - len(examples) not in (0, 1) or max(map(len, rows)) > 1:
            raise ModelError(
                f"{path.name} needs an example and its label on each line, with a comma between them, or else one "
                f"label for each of the {len(examples):,} examples."
            )
        return [row[0] for row in rows[-len(examples) :]]
    known = _spellings(examples)
    titled = next((at for at in range(width) if rows[0][at].lower() in _TITLES), None)
    columns = {at: [_example(row[at], known) for row in rows] for at in range(width) if at != titled}
    naming = max(columns, key=lambda at: len(set(columns[at]) - {None}))
    labelling = titled if titled is not None else int(naming == 0)
    found: dict[str, str] = {}
    for example, row in zip(columns[naming], rows, strict=True):
        if example is not None and found.setdefault(example, row[labelling]) != row[labelling]:
            raise ModelError(f"{path.name} gives {example} two labels, {found[example]} and {row[labelling]}.")
    if not found:
        raise ModelError(f"{path.name} names none of the examples, such as {examples[0]}.")
    return [found.get(example) or None for example in examples]


def placed(names: Names, classes: Path | None) -> Labels:
    """A number is its own place. Other labels take theirs from the file of classes, or else from their sorted order."""
    distinct = sorted({name for name in names if name is not None})
    order = [line.strip() for line in _lines(classes)] if classes else distinct
    if all(map(_WHOLE.fullmatch, distinct)) and not (classes and set(distinct) <= set(order)):
        return Labels(tuple(None if name is None else int(float(name)) for name in names))
    places: dict[str | None, int] = {name: place for place, name in enumerate(order)}
    if classes and (unknown := [name for name in distinct if name not in places]):
        raise ModelError(f"{classes.name} has no line for the label {unknown[0]}. {nearest(unknown[0], order)}")
    return Labels(tuple(map(places.get, names)), None if classes else len(order))


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ModelError(f"{path} is not UTF-8 text. Save it as that.") from None


def _spellings(examples: Sequence[str]) -> dict[str, str]:
    """The examples by their path, and by their file's name with and without its suffix where no other has that."""
    short = [(each, example) for example in examples for each in _short_names(PurePosixPath(example))]
    uses = Counter(each for each, _ in short)
    return {each: example for each, example in short if uses[each] == 1} | {each: each for each in examples}


def _short_names(path: PurePosixPath) -> set[str]:
    return {path.name, path.stem}


def _example(cell: str, known: dict[str, str]) -> str | None:
    """The example that a cell names. Its path may begin above the data's folder."""
    parts = cell.replace("\\", "/").split("/")
    return next((known[tail] for at in range(len(parts)) if (tail := "/".join(parts[at:])) in known), None)
