"""The profile of a model in which XNNPACK fuses operators, in this process."""

import numpy as np
import pytest

from graph.building import TFLiteFile
from inferlap_backends.footprint import Footprint
from inferlap_backends.litert.fused import owners_of


class Network(TFLiteFile):
    """Each layer takes a tensor's place and gives its result's. XNNPACK needs every shape in the file."""

    def layer(self, op_type, inputs, growth=0, options=None, **fields):
        self.operator(op_type, inputs, options, **fields)
        batch, height, width, channels = self.current.tensors[inputs[0]].shape
        self.current.tensors[-1].shape = [batch, height + growth, width + growth, channels]
        return self.current.outputs[0]

    def integers(self, values):
        array = np.array(values, np.int32)
        place = self.weight(array.shape, data=array.ravel().view(np.uint8))
        self.current.tensors[place].type = self.schema.TensorType.INT32
        return place

    def image(self):
        return self.input(1, 8, 8, 4)

    def pad(self, x):
        return self.layer("PAD", [x, self.integers([[0, 0], [1, 1], [1, 1], [0, 0]])], growth=2)

    def conv(self, x):
        fields = {"padding": self.schema.Padding.VALID, "strideW": 1, "strideH": 1}
        return self.layer("CONV_2D", [x, (4, 3, 3, 4), (4,)], -2, "Conv2DOptions", **fields)


def test_a_fused_pad_and_activations_go_with_their_convolution_in_each_partition(opened, tmp_path):
    net = Network()
    first = net.layer("RELU6", [net.layer("RELU", [net.conv(net.pad(net.image()))])])
    net.conv(net.pad(net.layer("CUMSUM", [first, net.integers([1])], options="CumsumOptions")))
    session, graph = opened(net.save(tmp_path))
    profiler = session.profiler(graph)
    profiler.run()
    found = profiler.finish()
    steps = {step.operators: step.ran_on for step in found.steps}
    assert steps == {(1, 0, 2, 3): "XNNPACK", (4,): "CPU", (6, 5): "XNNPACK"}
    assert sorted(found.times_ns[0]) == [0, 1, 2]


def test_a_kernel_that_either_of_two_pads_could_have_left_is_given_to_neither(opened, tmp_path):
    net = Network()
    fused, kept = net.pad(net.image()), net.pad(net.image())
    net.current.outputs = [net.conv(fused), kept]
    session, graph = opened(net.save(tmp_path))
    assert session.profiler(graph) is None
    assert "PAD" in session.hooks(graph).warnings["hooks_changed_kernels"]


def test_the_profile_gives_a_fused_operator_no_time_of_its_own(opened, models):
    session, graph = opened(models / "mediapipe_selfie_seg.tflite")
    profiler = session.profiler(graph)
    profiler.run()
    found = profiler.finish()
    joined = [[graph.operators[place] for place in step.operators] for step in found.steps if step.operators[1:]]
    assert len(joined) == sum(operator.op_type == "RELU" for operator in graph.operators) > 0
    assert all(relu.op_type == "RELU" and relu.inputs == host.outputs for host, relu in joined)
    placed = sorted(place for step in found.steps for place in step.operators)
    assert placed == [place for place, operator in enumerate(graph.operators) if operator.op_type != "DEQUANTIZE"]
    assert all(found.times_ns[0][place] > 0 for place in range(len(found.steps)))
    assert not found.warnings


def test_with_room_for_one_copy_the_steps_and_outputs_are_the_same(opened, models, monkeypatch):
    def profile():
        session, graph = opened(models / "mediapipe_selfie_seg.tflite")
        profiler = session.profiler(graph)
        session.run()
        profiler.run()
        return profiler.finish(), session.outputs()

    two, expected = profile()
    monkeypatch.setattr(Footprint, "has_room_for_two", False)
    one, outputs = profile()
    assert (one.steps, list(one.warnings)) == (two.steps, ["ops_one_copy"])
    np.testing.assert_equal(outputs, expected)


def test_a_model_with_nothing_to_fuse_is_left_to_the_hooks(opened, builtin):
    session, graph = opened(builtin("mlp.tflite"))
    assert session.profiler(graph) is None


@pytest.mark.parametrize(
    ("ran", "owners"),
    [
        ([b"Constant Pad", b"Conv", b"Clamp", b"Add"], [0, 1, 2, 3]),
        ([b"Conv", b"Add"], [1, 3]),
        ([b"Conv", b"Clamp"], None),
        ([b"Add", b"Conv"], None),
        ([b"Conv", b"Add", b"Convert"], None),
    ],
)
def test_kernels_are_tied_to_operators_only_if_nothing_but_a_fusion_differs(ran, owners):
    assert owners_of(ran, list(enumerate([b"Constant Pad", b"Conv", b"Clamp", b"Add"]))) == owners
