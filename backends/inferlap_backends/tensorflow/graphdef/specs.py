"""Describes a graph's inputs. What the graph leaves open about one is judged from the operators that read it."""

import io
import wave
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from inferlap.graph import InputRequest, InputSpec, Shape, Use, uses
from inferlap.graph.deduction.assembly import fed_value
from inferlap_backends.common import check_shape
from inferlap_backends.tensorflow.graphdef import protos, shapes
from inferlap_backends.tensorflow.graphdef.native import TensorType
from inferlap_backends.tensorflow.graphdef.nodes import IFS, FlatNode, Port, no_such_output
from inferlap_backends.tensorflow.graphdef.pruning import PLACEHOLDERS, VARIABLES, PrunedGraph, readers

Dimensions = tuple[int | None, ...]

_IMAGE_SIDE = 64
"""The guess for a free height or width. At the usual 1, a pooling layer fails and a convolution is all border."""
_SAMPLE_RATE_HZ = 16_000
_KEEPS_SHAPE = frozenset(
    {"Identity", "Cast", "StopGradient", "Add", "AddV2", "Sub", "Mul", "RealDiv", "Pad", "MirrorPad", "BiasAdd"}
    | {"FusedBatchNorm", "FusedBatchNormV3", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs", "Maximum", "Minimum"}
)
_KEEPS_VALUES = frozenset(
    {"Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Slice", "Transpose", "AddV2", "SelectV2"}
)
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative", "Conv3D")
_READS_ONLY_SHAPE = ("Shape", "ShapeN", "Size", "Rank")
_SHAPED_BY = {
    **dict.fromkeys(("Reshape", "Tile", "BroadcastTo", "Pad", "PadV2", "MirrorPad", "TopKV2", "OneHot"), (1,)),
    **dict.fromkeys(("ResizeBilinear", "ResizeBicubic", "ResizeArea", "ResizeNearestNeighbor", "Switch"), (1,)),
    **dict.fromkeys(("Fill", "RandomUniform", "RandomStandardNormal", "LoopCond", "Case", "StatelessCase", *IFS), (0,)),
    **dict.fromkeys(("Slice", "StridedSlice", "NonMaxSuppressionV3", "NonMaxSuppressionV4"), (2,)),
    "Range": (1, 2),
}
"""For each kind of operator, the inputs whose values decide how much work follows."""


class FedInputs:
    """The tensors that a case feeds: their specs, and their shapes under the user's request."""

    def __init__(self, pruned: PrunedGraph, request: InputRequest) -> None:
        self._pruned, self._request = pruned, request
        self._readers = readers(pruned.nodes)
        self._declared = self._declarations()
        self.declared = [self._spec(name, port) for name, port in pruned.feeds.items()]
        """The specs, still without a `use`."""

    def with_uses(self, specs: Sequence[InputSpec]) -> list[InputSpec]:
        """These specs, each with the values that are valid at the requested shapes."""
        sizes = self._request.shapes(specs)
        length = max((size for shape in sizes.values() for size in shape[1:2]), default=1)
        return [replace(spec, use=self._use(spec, specs, sizes[spec.name], length)) for spec in specs]

    def feeds(self, sizes: Mapping[str, Shape], specs: Sequence[InputSpec] = ()) -> shapes.Feeds:
        """Each fed tensor at these shapes, and the values of those among `specs` on which shapes may depend."""
        self.check(sizes)
        ports = self._pruned.feeds
        values = {ports[spec.name]: fed_value(spec, sizes[spec.name], self._request) for spec in specs}
        return shapes.Feeds(
            {port: replace(self._declared[port], shape=sizes[name]) for name, port in ports.items()},
            {port: value for port, value in values.items() if value is not None},
        )

    def check(self, sizes: Mapping[str, Shape]) -> None:
        """Refuses shapes that contradict the declared ones.

        A callable checks no shape, and the optimiser trusts the declarations, so a misfit could be timed as a fit.
        """
        for name, port in self._pruned.feeds.items():
            if (declared := self._declared[port].shape) is not None:
                check_shape(name, declared, sizes[name])

    def _declarations(self) -> dict[Port, TensorType]:
        graph, fed = self._pruned.graph, self._pruned.feeds.values()
        inner = [port for port in fed if graph.top[port.node].op not in (*PLACEHOLDERS, "PlaceholderWithDefault")]
        found = {port: self._placeholder(graph.top[port.node]) for port in fed if port not in inner}
        if inner:
            inferred, _ = shapes.infer(graph.graph_def, graph.needed(inner, (), ()), shapes.Feeds())
            found |= {port: inferred[made] for port in inner if (made := graph.resolve(port)) in inferred}
        if absent := [port for port in fed if port not in found or (port.output and port not in inner)]:
            raise no_such_output(absent[0])
        return found

    def _placeholder(self, node: FlatNode) -> TensorType:
        shape = protos.dimensions(declared.shape) if (declared := node.attr("shape")) is not None else None
        old = self._pruned.graph.graph_def.versions.producer < protos.SCALAR_PLACEHOLDERS_VERSION
        return TensorType(node.source.attr["dtype"].type, None if old and shape == () else shape)

    def _spec(self, name: str, port: Port) -> InputSpec:
        dtype, shape = protos.data_type(self._declared[port].dtype), self._declared[port].shape
        wanted, default = self._wanted_shape(port) or (None, None)
        if shape is None:
            shape = wanted
        elif wanted is not None and len(wanted) == len(shape):
            shape = tuple(given if given is not None else size for given, size in zip(shape, wanted, strict=True))
        else:
            default = _image_default(shape)
        aliases = tuple(alias for alias in dict.fromkeys([port.short, str(port)]) if alias != name)
        return InputSpec(name, dtype, shape, default, aliases)

    def _wanted_shape(self, port: Port) -> tuple[Dimensions, Shape] | None:
        """The shape that the first telling reader needs, and sizes for its free dimensions."""
        for node, place in self._reached(port, _KEEPS_SHAPE):
            if place == 0 and node.op.startswith(("Decode", "ReadFile")) and node.op != "DecodeRaw":
                return (), ()
            weights = self._stored_shape(node.inputs[1]) if place == 0 and len(node.inputs) > 1 else None
            if weights and node.op in _CONVOLUTIONS:
                sides, channels = len(weights) - 2, weights[-2]
                if (layout := node.attr("data_format")) is not None and layout.s.startswith(b"NC"):
                    return (None, channels, *[None] * sides), (1, channels, *[_IMAGE_SIDE] * sides)
                return (None, *[None] * sides, channels), (1, *[_IMAGE_SIDE] * sides, channels)
            if weights and node.op == "MatMul" and not node.flag("transpose_a"):
                width = weights[1 if node.flag("transpose_b") else 0]
                return (None, width), (1, width)
            if place == 0 and node.op.startswith("Resize"):
                return (None, None, None, None), (1, _IMAGE_SIDE, _IMAGE_SIDE, 3)
        return None

    def _use(self, spec: InputSpec, specs: Sequence[InputSpec], shape: Shape, sequence_length: int) -> Use | None:
        found = []
        for node, place in self._reached(self._pruned.feeds[spec.name], _KEEPS_VALUES):
            if node.op == "DecodeWav":
                return Use("audio", value=_noise_wav(node), guessed=True)
            if node.op in ("Gather", "GatherV2", "ResourceGather") and place == 1:
                table = self._stored_shape(node.inputs[0]) if _on_first_axis(node, self._pruned) else None
                found.append(uses.index(table[0] if table else 1))
            elif spec.dtype == "bool" and (node.op, place) in (("Switch", 1), ("If", 0), ("StatelessIf", 0)):
                # In a frozen graph this is nearly always the switch between training and inference.
                found.append(replace(uses.CONDITION, value=False))
        if uses.is_knob(spec, specs, shape):
            through = {node.op for node in self._pruned.nodes.values()}.difference(_READS_ONLY_SHAPE)
            for node, place in self._reached(self._pruned.feeds[spec.name], through):
                if place in _SHAPED_BY.get(node.op, ()):
                    found.append(uses.SCALE)
                elif node.op == "Where" or (node.op.startswith("NonMaxSuppression") and place > 2):
                    found.append(uses.THRESHOLD)
        return uses.settle(spec, shape, found, sequence_length)

    def _reached(self, port: Port, through: Container[str]) -> Iterator[tuple[FlatNode, int]]:
        """Each reader of the value, nearest first, and which of its inputs that is."""
        queue, seen = [port], {port}
        for each in queue:
            for node in self._readers.get(each, []):
                yield node, node.inputs.index(each)
                if node.op in through and Port(node.name) not in seen:
                    seen.add(Port(node.name))
                    queue.append(Port(node.name))

    def _stored_shape(self, port: Port) -> Shape | None:
        node = self._pruned.nodes.get(port.node)
        while node and node.inputs and node.op.startswith(("Identity", "ReadVariable", "Cast", "Dequant", "FakeQuant")):
            node = self._pruned.nodes.get(node.inputs[0].node)
        if node is None or node.op not in ("Const", *VARIABLES):
            return None
        attr = node.source.attr
        return tuple(
            dim.size for dim in (attr["value"].tensor.tensor_shape if node.op == "Const" else attr["shape"].shape).dim
        )


def _image_default(shape: Dimensions) -> Shape | None:
    """Sizes for an input that looks like an image. Detectors resize inside a loop, so only the channels tell."""
    return (1, _IMAGE_SIDE, _IMAGE_SIDE, 3) if shape[1:] == (None, None, 3) else None


def _on_first_axis(gather: FlatNode, pruned: PrunedGraph) -> bool:
    if gather.op != "GatherV2":
        return True
    axis = pruned.nodes.get(gather.inputs[2].node)
    if axis is None or axis.op != "Const":
        return False
    tensor = axis.source.attr["value"].tensor
    return not any([*tensor.int_val, *tensor.int64_val, *tensor.tensor_content])


def _noise_wav(decoder: FlatNode) -> bytes:
    """A recording of seeded noise, as long as the decoder wants it."""
    wanted = decoder.attr("desired_samples")
    samples = wanted.i if wanted is not None and wanted.i > 0 else _SAMPLE_RATE_HZ
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((1, 2, _SAMPLE_RATE_HZ, samples, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-8000, 8000, samples).astype("<i2").tobytes())
    return data.getvalue()
