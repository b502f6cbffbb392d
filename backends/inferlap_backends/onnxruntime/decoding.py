"""The session for one phase of a language model on ONNX Runtime."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from inferlap.backend import Metric, Setup
from inferlap.graph.phases import token_axis
from inferlap_backends.decoders.tensors import filled_caches, presents
from inferlap_backends.onnxruntime.caches import CacheArray, written_in_place
from inferlap_backends.onnxruntime.failures import run_failure
from inferlap_backends.onnxruntime.loading import Arrays
from inferlap_backends.onnxruntime.providers import CUDA
from inferlap_backends.onnxruntime.session import OnnxSession


class OnnxDecoderSession(OnnxSession):
    """A decoder whose cache is filled once. An inference leaves the past as it is, and at most writes behind it."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.request.step
        self._step, self._specs = setup.request.step, {spec.name: spec for spec in self.inputs()}
        shapes = {each.name: tuple(each.shape) for each in self._session.get_outputs()}
        self._presents = presents(list(self._specs.values()), shapes)
        fixed = [name for name in self._presents if token_axis(self._specs[name]) is None]
        # A model that lengthens a cache of a fixed size cannot read its own output. That cache keeps the fed values.
        if any(shapes[self._presents[name]][1:] != (self._specs[name].shape or ())[1:] for name in fixed):
            self._presents = {}
        can_share = self._presents and not setup.request.outputs
        self._shared = written_in_place(setup.path).intersection(self._presents) if can_share else set()
        self.context_tokens = self._step.past if self._presents else 0

    def feed(self, arrays: Arrays) -> None:
        super().feed(arrays)
        if self._presents and not any(isinstance(array, CacheArray) for array in arrays.values()):
            self.reset = partial(self._fill, arrays)

    def metrics(self) -> Sequence[Metric]:
        return [Metric("shared_caches", len(self._shared), "count")]

    def _fill(self, arrays: Arrays) -> None:
        """Fills the cache as the first reset, so that it counts neither as loading nor as an inference."""
        self.reset, caches = None, {}
        for name, values in filled_caches(self._step, arrays, list(self._specs.values()), self._continued).items():
            if name in self._shared:
                axis = token_axis(self._specs[name])
                values = np.pad(values, [(0, self._step.new * (each == axis)) for each in range(values.ndim)])
            cache = caches[name] = values.view(CacheArray)
            cache.present, cache.shared = self._presents[name], name in self._shared
            cache.bound_to = "cuda" if CUDA in self._providers.names else "cpu"
        super().feed({**arrays, **caches})

    def _continued(self, arrays: Arrays) -> Arrays:
        try:
            return dict(zip(self._presents, self._session.run(list(self._presents.values()), arrays), strict=True))
        except Exception as error:  # The runtime's error classes share no other base.
            raise run_failure(self._setup, arrays, error) from None
