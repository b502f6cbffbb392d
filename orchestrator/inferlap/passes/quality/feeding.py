"""Gives one model the examples' real values in its own encoding, and gets real values back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.errors import ModelError
from inferlap.examples.arranging import InputArranger, names_for
from inferlap.examples.decoding import Arrays, Content
from inferlap.examples.streaming import Example
from inferlap.graph import InputSpec, Use
from inferlap.job import QUALITY, Preprocessing
from inferlap.measuring.cases import PreparedCase
from inferlap.target.trial import inputs, reals
from inferlap.target.trial.examples import InferExamples, Inferred
from inferlap.target.trial.preparing import ListInputs
from inferlap.target.trial.program import Program

_WATCHED_EXAMPLES = 32
"""How many examples are searched for values that a quantised input cannot hold."""
_SEEDED_STEPS = 15
"""Noise over an input's whole range would saturate the layers, as the data that they were calibrated on does not."""
_MOST_CLIPPED = 0.05
"""Calibration leaves out a few extreme values on purpose."""


class Feeder:
    """Runs one case on examples. Its methods raise `ModelError`, or the `Fault` of a trial."""

    def __init__(self, prepared: PreparedCase, variant: str, steps: Preprocessing, like: "Feeder | None") -> None:
        """Arrays that fit either layout are taken to have that of `like`, the reference."""
        self.prepared, self._variant = prepared, variant
        self._request = request = prepared.case.located_request
        self.specs: Sequence[InputSpec] = prepared.setup.specs or self._reports(ListInputs)
        if not prepared.graph and any(each.dtype in ("int8", "uint8") for each in self.specs):
            raise ModelError("The model's graph cannot be read, so the quantisation of its inputs is unknown.")
        theirs = {each.name: each for each in like.specs} if like else {}
        partners = names_for(self.specs, list(theirs))
        self._arrangers = {
            each.name: InputArranger(each, request, steps, theirs.get(partners.get(each.name, "")))
            for each in self.specs
        }
        self._own = inputs.make(self.specs, request, prepared.case.seed)
        self._sources: dict[tuple[str, ...], dict[str, str]] = {}
        self._clipped: dict[str, list[float]] = {}

    def seeded(self, count: int) -> Iterator[Example]:
        """Made-up examples of the shapes that the case is timed at, as real values."""
        specs = [each if self._request.fills(each) else _as_seeded(each) for each in self.specs]
        for number in range(count):
            arrays = inputs.make(specs, self._request, self.prepared.case.seed + number)
            real = {each.name: reals.dequantised(arrays[each.name], each.quantisation) for each in specs}
            yield Example(str(number), content=real)

    def arrays(self, content: Content) -> Arrays:
        """An example as the model takes it, for those inputs that come from examples."""
        parts: Mapping[str, Any] = content if isinstance(content, dict) else {"": content}
        if (names := tuple(parts)) not in self._sources:
            self._sources[names] = self._assigned(names)
        found = {}
        for name, source in self._sources[names].items():
            arranger = self._arrangers[name]
            self._watch(arranger.spec, real := arranger.real(parts[source]))
            found[name] = np.asarray(inputs.encoded(arranger.spec, real), order="C")
        return found

    def infer(self, examples: Sequence[tuple[str, Arrays]]) -> list[Arrays]:
        """The real outputs for each named example, from one trial. A case with a batch gets whole batches."""
        batches = list(self._batches(examples))
        feeds = [(batch[0][0], self._joined([arrays for _, arrays in batch])) for batch in batches]
        constants = {name: each for name, each in self._own.items() if any(name not in fed for _, fed in examples)}
        (inferred,) = self._reports(InferExamples, feeds, constants)
        assert isinstance(inferred, Inferred)
        graph, names, found = self.prepared.graph, list(inferred.outputs[0]), []
        quantisations = dict(zip(names, graph.quantisations_of(names), strict=True)) if graph else {}
        for batch, outputs in zip(batches, inferred.outputs, strict=True):
            size = self._batch_size(batch[0][1])
            if size > 1 and any(each.shape[:1] != (size,) for each in outputs.values()):
                raise ModelError(f"Not every output has a row for each of the batch's {size} examples. Use batch=1.")
            for at in range(len(batch)):
                rows = outputs if size == 1 else {name: each[at : at + 1] for name, each in outputs.items()}
                found.append({name: reals.dequantised(each, quantisations.get(name)) for name, each in rows.items()})
        return found

    @property
    def clipping(self) -> str:
        """A warning if a quantised input cannot hold the examples' values, or else nothing."""
        for name, shares in self._clipped.items():
            if (share := sum(shares) / len(shares)) > _MOST_CLIPPED and (
                ends := reals.real_range(self._arrangers[name].spec)
            ):
                return (
                    f"Input {name} of {self.prepared.case.model.name} takes values "
                    f"from {ends[0]:.3g} to {ends[1]:.3g}, and {share:.0%} of those of the first examples lie outside. "
                    "Check `quality.preprocess`."
                )
        return ""

    def _reports(self, program: type[Program], *arguments: object) -> list[Any]:
        trial = self.prepared.run(QUALITY, program, *arguments, variant=self._variant)
        reports, trial.reports = trial.reports, []  # The record outlives the examples.
        if trial.fault:
            raise trial.fault
        return reports

    def _assigned(self, names: Sequence[str]) -> dict[str, str]:
        """The part of an example that each input gets. Made-up values would spoil the scores, so none is left open."""
        unfilled = [each for each in self.specs if not self._request.fills(each)]
        found = names_for(self.specs, names) or names_for(unfilled[:1] if len(names) == 1 else unfilled, names)
        if missing := [each.name for each in unfilled if each.name not in found] or (
            not found and [self.specs[0].name]
        ):
            has = f" They have: {', '.join(names)}." if any(names) else ""
            raise ModelError(
                f"The examples have no array for the input {missing[0]}.{has} Add it, or give it one value for all "
                f"examples with model.inputs.{missing[0]}.value."
            )
        return found

    def _watch(self, spec: InputSpec, real: NDArray[Any]) -> None:
        if spec.quantisation and len(shares := self._clipped.setdefault(spec.name, [])) < _WATCHED_EXAMPLES:
            low, high = reals.real_range(spec) or (0, 0)
            step = spec.quantisation.scale
            shares.append(float(np.mean((real < low - step) | (real > high + step))))

    def _batch_size(self, arrays: Arrays) -> int:
        name, array = next(iter(arrays.items()))
        return len(self._own[name]) if array.ndim == self._own[name].ndim > 0 and len(array) == 1 else 1

    def _batches(self, examples: Sequence[tuple[str, Arrays]]) -> Iterator[list[tuple[str, Arrays]]]:
        """Neighbours of one shape, as many as a batch holds."""
        for _, group in groupby(examples, lambda each: [array.shape for array in each[1].values()]):
            alike = list(group)
            size = self._batch_size(alike[0][1])
            yield from (alike[at : at + size] for at in range(0, len(alike), size))

    def _joined(self, batch: Sequence[Arrays]) -> Arrays:
        """One feed, in which the last example fills any places that are left."""
        if (size := self._batch_size(batch[0])) == 1:
            return batch[0]
        full = [*batch, *[batch[-1]] * (size - len(batch))]
        return {name: np.concatenate([each[name] for each in full]) for name in batch[0]}


def _as_seeded(spec: InputSpec) -> InputSpec:
    """A quantised input gets its float twin's values or, if it cannot hold those, some steps on each side of zero."""
    if spec.quantisation is None:
        return spec
    if inputs.holds_seeded_values(spec):
        return replace(spec, dtype="float32", quantisation=None)
    zero = spec.quantisation.zero_point
    return replace(spec, use=spec.use or Use("value", range=(zero - _SEEDED_STEPS, zero + _SEEDED_STEPS)))
