"""The trial of the quality pass. It gets arrays that are ready to be fed, so it needs only numpy.

Each chunk of examples takes a new trial, so this lives apart from the pass, which would take long to import.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from inferlap.backend import Session
from inferlap.errors import ModelError, Unsupported
from inferlap.target.faults import explain
from inferlap.target.trial.program import Program, TrialSetup
from inferlap.target.trial.routine import Arrays, Routine


@dataclass(frozen=True)
class Inferred:
    """The outputs for each feed, in order."""

    outputs: Sequence[Arrays]


class InferExamples(Program):
    """Loads the model, and runs it once on each feed."""

    def __init__(self, setup: TrialSetup, feeds: Sequence[tuple[str, Arrays]], constants: Arrays) -> None:
        """A feed has its example's name. `constants` are the inputs that all feeds share."""
        super().__init__(setup)
        self._feeds, self._constants = feeds, constants
        self._session: Session | None = None
        os.sched_setaffinity(0, setup.cpus)

    @staticmethod
    def routine(setup: TrialSetup, feeds: Sequence[tuple[str, Arrays]], constants: Arrays) -> Routine:
        examples = [{**constants, **arrays} for _, arrays in feeds]
        return Routine(examples=examples, reports=lambda outcome: [Inferred(outcome.outputs)])

    def start(self) -> Iterator[object]:
        outputs = []
        shapes: list[tuple[int, ...]] | None = None
        for name, arrays in self._feeds:
            before, shapes = shapes, [each.shape for each in arrays.values()]
            try:
                outputs.append(self._infer({**self._constants, **arrays}, resizes=before not in (None, shapes)))
            except Unsupported:
                raise
            except Exception as error:
                raise ModelError(f"On the example {name}: {explain(error)}") from error
        yield Inferred(outputs)

    def close(self) -> None:
        if session := self._session:
            self._session = None
            session.close()

    def _infer(self, arrays: Arrays, *, resizes: bool) -> Arrays:
        session = self._session = self._session or self.setup.backend().open(self.setup.backend_setup)
        try:
            session.feed(arrays)
            if session.reset:
                session.reset()
            session.run()
        except Exception:
            if not resizes:
                raise
            self.close()  # Not every runtime can change a loaded model's shapes twice.
            return self._infer(arrays, resizes=False)
        # These are copies, since the runtime may reuse its buffers. Types that numpy lacks cannot cross to the node.
        outputs = session.outputs().items()
        return {name: np.array(each, np.float32 if each.dtype.isbuiltin == 2 else None) for name, each in outputs}
