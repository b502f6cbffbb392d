"""A model's inputs, what the user asked of them, and the shapes that follow."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from inferlap.errors import ModelError, MustNotRun, nearest
from inferlap.graph.phases import DEFAULT_TOKENS, DecoderStep, Phase, signature_for

Shape = tuple[int, ...]

_PLACEHOLDER = re.compile(r"[\W\d_]*|none|null|unk|unknown|undefined|dyn|dynamic|any", re.IGNORECASE)
"""What exporters write for a free dimension that has no name, such as `?` and `-1`."""


@dataclass(frozen=True)
class Use:
    """The values that are valid for an input, judged from the operators that read it."""

    role: str
    """What the input is to its readers: `index`, `mask`, `position`, `shape`, `count`, `condition` and so on."""
    range: tuple[float, float] | None = None
    """The lowest and highest valid value. Both ends are included for integers."""
    value: Any = None
    """A number or nested lists, broadcast to the input's shape. It outranks `range`."""
    guessed: bool = False
    """Whether the value is valid but arbitrary, and changes the work done. If so, the case warns."""


@dataclass(frozen=True)
class Quantisation:
    """How integers stand for real values: `real = (integer - zero_point) * scale`."""

    scale: float
    zero_point: int = 0


@dataclass(frozen=True)
class InputSpec:
    """An input as the model declares it."""

    name: str
    dtype: str
    """numpy's name for the type, or `string`."""
    shape: tuple[int | str | None, ...] | None
    """A free dimension is its name, or None if it has none. The whole is None if even the rank is unknown."""
    default_shape: Shape | None = None
    """The sizes that the file itself stores for its free dimensions."""
    aliases: tuple[str, ...] = ()
    """Other names by which the user may mean it, such as its name in a signature."""
    use: Use | None = None
    unbatched_axes: tuple[int, ...] = ()
    """The axes that stand where a batch would, but that the model uses for something else, such as time."""
    quantisation: Quantisation | None = None
    channels_first: bool | None = None
    """Whether its channels are its second axis, as in NCHW, rather than its last. None if the graph does not tell."""


@dataclass(frozen=True)
class InputSetting:
    """What the user gave for one input."""

    shape: Shape | None = None
    range: tuple[float, float] | None = None
    value: Any = None
    file: Path | None = None


@dataclass(frozen=True)
class InputRequest:
    """The user's choice of which function of a model to run, and on which shapes and values."""

    inputs: Mapping[str, InputSetting] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    batch: int | None = None
    signature: str | None = None
    outputs: tuple[str, ...] = ()
    phase: Phase | None = None
    tokens: int | None = None

    @property
    def step(self) -> DecoderStep | None:
        """What a language model does in one inference, if a phase is given."""
        if self.phase is None:
            return None
        tokens = self.tokens or DEFAULT_TOKENS
        past, new = (0, tokens) if self.phase == "prefill" else (tokens, 1)
        return DecoderStep(past, new, self.batch or 1, self.dims)

    def signature_among(self, names: Iterable[str]) -> str | None:
        """The signature that the user named, or else the one of these that is meant for the phase."""
        return self.signature or (self.phase and signature_for(self.phase, self.tokens, names))

    def setting(self, spec: InputSpec) -> InputSetting:
        """What the user gave for this input, under its name or an alias. The phase decides the rest."""
        given = next((self.inputs[name] for name in (spec.name, *spec.aliases) if name in self.inputs), InputSetting())
        if step := self.step:
            is_filled = any(each is not None for each in (given.range, given.value, given.file))
            value = given.value if is_filled else step.value(spec)
            return replace(given, shape=given.shape or step.shape(spec), value=value)
        return given

    def fills(self, spec: InputSpec) -> bool:
        """Whether the user chose the input's values."""
        setting = self.setting(spec)
        return any(given is not None for given in (setting.range, setting.value, setting.file))

    def batch_of(self, specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> int | None:
        """The batch size in these shapes, if an input has a batch dimension."""
        axes = ((shapes[spec.name], batch_axis(spec, specs)) for spec in specs)
        return next((shape[axis] for shape, axis in axes if axis is not None and len(shape) > max(axis, 1)), self.batch)

    def shapes(self, specs: Sequence[InputSpec]) -> dict[str, Shape]:
        """The shape of each input, by name. Graph readers, build steps and trials all ask here, so they agree."""
        self._check_names(specs)
        given = {spec.name: self._given_shape(spec) for spec in specs}
        sizes, shared = dict(self.dims), shared_dims(specs)
        for spec in specs:
            for dim, size in zip(spec.shape or (), given[spec.name] or (), strict=False):
                if isinstance(dim, str) and dim in shared:
                    sizes.setdefault(dim, size)
        axes = {spec.name: batch_axis(spec, specs) for spec in specs}
        if self.batch is not None:
            batches = {spec.shape[axis] for spec in specs if spec.shape and (axis := axes[spec.name]) is not None}
            sizes = {name: self.batch for name in shared if name in batches} | sizes
        for total, terms in _sums(specs).items():
            sizes.setdefault(total, sum(int(term) if term.isdigit() else sizes.get(term, 1) for term in terms))
        shapes = {spec.name: self._shape(spec, given[spec.name], sizes, axes[spec.name]) for spec in specs}
        self._check_batch(specs, shapes, axes)
        return shapes

    def guessed(self, specs: Sequence[InputSpec]) -> list[InputSpec]:
        """The inputs with a free dimension, other than the batch, whose size nobody gave."""
        unset = [spec for spec in specs if self._given_shape(spec) is None]
        given = {dim for spec in specs if spec not in unset for dim in spec.shape or ()}
        known = set(self.dims) | (given & shared_dims(specs))
        names = {dim for spec in specs for dim in spec.shape or ()} | known
        known |= {total for total, terms in _sums(specs).items() if all(t.isdigit() or t in names for t in terms)}
        axes = {spec.name: batch_axis(spec, specs) for spec in specs}
        # The only dimension of a vector is as likely to be its length.
        batched = self.batch is not None or any(
            axes[spec.name] is not None and spec.shape and (len(spec.shape) > 1 or is_batch(spec.shape[0]))
            for spec in specs
        )
        return [
            spec
            for spec in unset
            if spec.shape is None
            or any(
                not isinstance(dim, int) and dim not in known and not (batched and axis == axes[spec.name])
                for axis, dim in enumerate(spec.shape)
            )
        ]

    def _given_shape(self, spec: InputSpec) -> Shape | None:
        import numpy as np

        setting = self.setting(spec)
        if setting.shape is not None:
            return tuple(setting.shape)
        if setting.file is not None and setting.file.suffix.lower() == ".npy":
            try:
                return tuple(np.load(setting.file, mmap_mode="r").shape)
            except (ValueError, EOFError) as error:
                raise ModelError(f"{setting.file.name}, for input {spec.name}, is not a .npy array: {error}") from None
        if np.ndim(setting.value) and (spec.shape is None or np.ndim(setting.value) == len(spec.shape)):
            return tuple(np.shape(setting.value))
        return None

    def _shape(self, spec: InputSpec, given: Shape | None, sizes: Mapping[str, int], batch_axis: int | None) -> Shape:
        if given is not None:
            return given
        shape = []
        for axis, dim in enumerate(spec.shape or ()):
            if isinstance(dim, str) and dim in sizes:
                shape.append(sizes[dim])
            elif axis == batch_axis and self.batch is not None:
                shape.append(self.batch)
            elif isinstance(dim, int):
                shape.append(dim)
            else:
                shape.append(spec.default_shape[axis] if spec.default_shape else 1)
        return tuple(shape) if spec.shape is not None else spec.default_shape or ()

    def _check_names(self, specs: Sequence[InputSpec]) -> None:
        names = [name for spec in specs for name in (spec.name, *spec.aliases)]
        for name in self.inputs:
            if name not in names:
                raise ModelError(f"The model has no input {name}. {nearest(name, names)}")
        dims = [dim for spec in specs for dim in spec.shape or () if isinstance(dim, str)]
        for name in self.dims:
            if name not in dims:
                raise ModelError(f"The model has no free dimension named {name}. {nearest(name, dims)}")

    def _check_batch(
        self, specs: Sequence[InputSpec], shapes: Mapping[str, Shape], axes: Mapping[str, int | None]
    ) -> None:
        if self.batch is None:
            return
        batched = {s.name: shapes[s.name][axis] for s in specs if (axis := axes[s.name]) is not None and shapes[s.name]}
        if not batched and self.batch != 1:
            problem = f"batch={self.batch} cannot apply: no input has a batch dimension."
            for name in (spec.name for spec in specs if spec.unbatched_axes):
                raise MustNotRun(
                    f"{problem} The model uses the first of {name} for something else, such as time. "
                    f"Set model.inputs.{name}.shape instead."
                )
            raise ModelError(problem)
        for name, size in batched.items():
            if size != self.batch:
                raise ModelError(
                    f"batch={self.batch} contradicts the shape {list(shapes[name])} given for {name}. Give one of them."
                )


def batch_axis(spec: InputSpec, specs: Sequence[InputSpec]) -> int | None:
    """The axis of an input that counts the batch, if it has one.

    That is a dimension named for the batch; else the first free one of the leading two; else, in a model with fixed
    shapes, the first. It is never one of the `unbatched_axes`.
    """
    if spec.shape is None:
        return None if spec.unbatched_axes else 0
    for axis, dim in enumerate(spec.shape):
        if is_batch(dim):
            return axis
    if not spec.shape or any(is_batch(dim) for other in specs for dim in other.shape or ()):
        return None
    if not isinstance(spec.shape[0], int) and not spec.unbatched_axes:
        return 0
    if spec.unbatched_axes or any(other.shape and not isinstance(other.shape[0], int) for other in specs):
        # A sequence, [time, batch, features], or a recurrent state, [layers, batch, units].
        second_is_free = len(spec.shape) == 3 and not isinstance(spec.shape[1], int)
        return 1 if second_is_free and 1 not in spec.unbatched_axes else None
    return 0 if len(spec.shape) > 1 or len(specs) == 1 else None


def is_batch(dim: int | str | None) -> bool:
    return isinstance(dim, str) and "batch" in dim.lower()


def is_placeholder(name: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(name))


def words_of(name: str) -> set[str]:
    """The words of a name, in lower case. `attention_mask:0` and `attentionMask` both hold `mask`."""
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}


def shared_dims(specs: Sequence[InputSpec]) -> set[str]:
    """The names of free dimensions that stand for one size wherever they occur.

    Some exporters give every free dimension the same name, so that an image is `[?, 3, ?, ?]`.
    """
    shapes = [spec.shape for spec in specs if spec.shape]
    axes: dict[str, set[int]] = {}
    for shape in shapes:
        for axis, dim in enumerate(shape):
            if isinstance(dim, str):
                axes.setdefault(dim, set()).add(axis)
    repeated = {shape[0] for shape in shapes if len(shape) > 2 and shape[0] in shape[1:]}
    return {name for name in axes if name not in repeated and (len(axes[name]) == 1 or not is_placeholder(name))}


def _sums(specs: Sequence[InputSpec]) -> dict[str, list[str]]:
    """The dimensions that are sums of others, each with its terms.

    A decoder's mask spans the cached tokens and the new ones, and only the dimensions' names declare that.
    """
    names = dict.fromkeys(dim for spec in specs for dim in spec.shape or () if isinstance(dim, str))
    totals = [name for name in names if "total" in name.lower() or "+" in name]
    parts = [name for name in names if name not in totals and ("seq" in name.lower() or "past" in name.lower())]
    sums = {}
    for total in totals:
        terms = [term.strip() for term in total.split("+")] if "+" in total else parts
        # Exporters write "past + 1" even where the new tokens are a free dimension too.
        if "1" in terms and len(parts) == 2:
            terms = parts
        if terms:
            sums[total] = terms
    return sums
