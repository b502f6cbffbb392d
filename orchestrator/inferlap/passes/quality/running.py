"""Streams examples through some cases and their reference, a chunk at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeVar

from inferlap.errors import ModelError, TargetLost
from inferlap.examples.decoding import Arrays
from inferlap.examples.streaming import Example, stream
from inferlap.job import QUALITY, Preprocessing
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.events import Progress
from inferlap.measuring.passes import TIMING_SHARE, CaseGroup, Findings
from inferlap.measuring.trials import TrialRecord
from inferlap.passes.quality.feeding import Feeder
from inferlap.passes.quality.scoring import COLUMNS, Scores
from inferlap.store.tables import ExampleRow
from inferlap.target.faults import Fault

_FIRST_CHUNK, _LONGEST_CHUNK, _CHUNK_BYTES = 4, 1000, 32 * 2**20
"""Each chunk takes a new trial, which loads the model. The first tells how large and how slow an example is."""
_TIMEOUT_SHARE = 0.25
_WARNINGS = ("quality", "seeded", "unreadable", "clipped")
_WITHOUT_REFERENCE = ("example_count", "accuracy", "accuracy_low", "accuracy_high")

Result = TypeVar("Result")


@dataclass(eq=False)
class _Entrant:
    """A case or the reference, with its part of the present chunk."""

    feeder: Feeder | None = None
    fault: Fault | None = None
    chunk: list[Arrays | str] = field(default_factory=list)
    """For each example its inputs, and later its outputs; or why it has none."""

    def attempt(self, action: Callable[[], Result]) -> Result | None:
        """A model that fails leaves, and the others go on."""
        try:
            return None if self.fault else action()
        except TargetLost:
            raise
        except Exception as error:  # A plugin's bug must not cost the cohort its timing.
            self.fault = Fault.of(error)
            return None

    def take(self, example: Example) -> int:
        """Adds an example to the chunk, and returns the bytes of its arrays."""
        assert self.feeder
        try:
            self.chunk.append(str(example.error) if example.content is None else self.feeder.arrays(example.content))
        except (ModelError, ValueError) as error:
            self.chunk.append(str(error))
        return _bytes(self.chunk[-1])

    def infer(self, examples: Sequence[Example]) -> None:
        assert self.feeder
        fed = [(each.name, got) for each, got in zip(examples, self.chunk, strict=True) if not isinstance(got, str)]
        outputs = iter(self.feeder.infer(fed) if fed else ())
        self.chunk = [each if isinstance(each, str) else next(outputs) for each in self.chunk]


class QualityRun:
    """The quality pass for cases that share their examples and their reference."""

    def __init__(self, cases: Sequence[PreparedCase], group: CaseGroup) -> None:
        assert cases[0].case.quality
        self._plan, self._group = cases[0].case.quality, group
        self._reference = _Entrant()
        self._refusals: dict[PreparedCase, Counter[str]] = {}
        """For each case, why the reference could not take examples that the case could."""
        reference = self._plan.reference
        self._entrants = {
            each: self._reference if each.case.case_id == reference.case_id else _Entrant() for each in cases
        }
        self._scores = {
            each: Scores(
                variants=each.case.model.bundle.sha256 != reference.model.bundle.sha256,
                classifies=self._plan.data is not None,
                class_count=self._plan.data.labels.class_count if self._plan.data else None,
            )
            for each in cases
        }

    def findings(self) -> Iterator[tuple[PreparedCase, Findings]]:
        self._enter()
        whole = _Entrant()
        whole.attempt(self._score_all)
        for prepared, entrant in self._entrants.items():
            fault = entrant.fault or whole.fault
            yield prepared, self._failed(prepared, fault) if fault else self._found(prepared, entrant)

    def _enter(self) -> None:
        steps = self._plan.data.preprocessing if self._plan.data else Preprocessing()
        own = {entrant: prepared for prepared, entrant in self._entrants.items()}

        def feeder(entrant: _Entrant) -> Feeder:
            prepared = own.get(entrant) or self._group.prepare(self._plan.reference)
            return Feeder(prepared, self._plan.digest, steps, like)

        # Seeded examples have the layout of their case, and the user's are taken to have the reference's.
        order = [self._reference, *own] if self._plan.data else [*own, self._reference]
        like = None
        for entrant in dict.fromkeys(order):
            entrant.feeder = entrant.attempt(partial(feeder, entrant))
            like = like or entrant.feeder

    def _score_all(self) -> None:
        lead = next(iter(self._entrants.values())).feeder
        if self._plan.data:
            examples, total = stream(self._plan.data), self._plan.data.taken
        else:
            examples, total = lead.seeded(self._plan.seeded_count) if lead else iter(()), self._plan.seeded_count
        length, done = _FIRST_CHUNK, 0
        while any(not each.fault for each in self._entrants.values()):
            self._group.notify(Progress(TIMING_SHARE, f"quality, {done:,} of {total:,} examples"))
            active = [each for each in dict.fromkeys([self._reference, *self._entrants.values()]) if not each.fault]
            if not (chunk := _fill(active, islice(examples, length))):
                return
            for entrant in active:
                entrant.attempt(partial(entrant.infer, chunk))
            self._score(chunk)
            length, done = _next_length([each for each in active if not each.fault], len(chunk)), done + len(chunk)

    def _score(self, chunk: Sequence[Example]) -> None:
        for prepared, entrant in self._entrants.items():
            for at, example in enumerate(() if entrant.fault else chunk):
                expected = "" if self._reference.fault else self._reference.chunk[at]
                if isinstance(outputs := entrant.chunk[at], str):
                    self._scores[prepared].skip(example.name, example.label, outputs)
                    continue
                if isinstance(expected, str) and expected:
                    self._refusals.setdefault(prepared, Counter())[expected] += 1
                self._scores[prepared].add(
                    example.name, example.label, outputs, None if isinstance(expected, str) else expected
                )

    def _found(self, prepared: PreparedCase, entrant: _Entrant) -> Findings:
        scores, name = self._scores[prepared], self._plan.reference.model.name
        figures = scores.figures() | {"quality_reference": name}
        if not figures["example_count"]:
            error = next(scores.rows.values("error"))
            return self._failed(prepared, Fault("failed", f"No example can be used. {error}"))
        doubts = list(scores.doubts())
        if fault := self._reference.fault:
            # Figures over the examples before the fault would pass for those of all.
            figures = {name: value for name, value in figures.items() if name in _WITHOUT_REFERENCE}
            doubts.append(f"Nothing is compared with the reference {name}, which failed: {fault}")
            prepared.trials.append(TrialRecord(QUALITY, variant=self._plan.digest, fault=fault))
        elif refusals := self._refusals.get(prepared):
            doubts.append(
                f"{refusals.total():,} examples are not compared, since {name} cannot take them. {next(iter(refusals))}"
            )
        if entrant is self._reference:
            figures |= {name: 0.0 for name in figures if name.startswith("accuracy_change")}
        elif prepared.graph and prepared.graph.random_operators:
            doubts.append("The model draws random numbers, which count as error.")
        seeded = (
            f"The cosine and SQNR come from {figures['example_count']} seeded inputs, not from real data, so they only "
            "hint at the quality. Give `quality.data`."
        )
        warnings = {
            "quality": " ".join(doubts),
            "seeded": "" if self._plan.data else seeded,
            "unreadable": scores.unreadable(),
            "clipped": next(
                (each.feeder.clipping for each in (entrant, self._reference) if each.feeder and each.feeder.clipping),
                "",
            ),
        }
        return Findings(
            warnings=warnings,
            figures=dict.fromkeys(COLUMNS) | figures,
            columns={ExampleRow.table: scores.rows.batches()},
        )

    def _failed(self, prepared: PreparedCase, fault: Fault) -> Findings:
        if not any(each.kind == QUALITY and each.fault for each in prepared.trials):
            prepared.trials.append(TrialRecord(QUALITY, variant=self._plan.digest, fault=fault))  # A resume sees this.
        failure = f"The quality pass failed. {fault}"
        return Findings((), dict.fromkeys(_WARNINGS, "") | {"quality": failure}, dict.fromkeys(COLUMNS), failure)


def _fill(entrants: Sequence[_Entrant], examples: Iterator[Example]) -> list[Example]:
    """Gives each entrant a new chunk. Returns its examples without their content, which may be far larger."""
    for entrant in entrants:
        entrant.chunk = []
    chunk, size_bytes = [], 0
    for example in examples:
        chunk.append(Example(example.name, example.label))
        size_bytes += max([entrant.take(example) for entrant in entrants])
        if size_bytes >= _CHUNK_BYTES:
            break
    return chunk


def _next_length(entrants: Sequence[_Entrant], length: int) -> int:
    """How many examples the next chunk may have, by the outputs' size and the time that this one took."""
    growths = [_LONGEST_CHUNK / length]
    for entrant in entrants:
        if entrant.feeder and (size_bytes := sum(map(_bytes, entrant.chunk))):
            prepared = entrant.feeder.prepared
            allowed_ns = _TIMEOUT_SHARE * prepared.case.protocol.timeout_secs * 1e9
            growths += [_CHUNK_BYTES / size_bytes, allowed_ns / (prepared.trials[-1].ran_ns or 1)]
    return max(1, int(length * min(growths)))


def _bytes(arrays: Arrays | str) -> int:
    return 0 if isinstance(arrays, str) else sum(each.nbytes for each in arrays.values())
