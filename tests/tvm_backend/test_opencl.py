"""The OpenCL session, on PoCL."""

import numpy as np
import pytest

from inferlap.backend import ModelError, Unsupported

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pocl")]


@pytest.fixture(scope="module")
def product(onnx_file):
    return onnx_file("product", "g (float[256, 256] x) => (float[256, 256] y) { y = MatMul (x, x) }")


def test_an_inference_ends_only_when_its_result_is_in_host_memory(opened, product):
    import pyopencl

    session = opened(product, "opencl")
    for value in (1, 2):
        session.feed({"x": np.full((256, 256), value, np.float32)})
        events = session.run()
        states = {event.command_execution_status for event in (*events.kernels, *events.downloads)}
        assert states == {pyopencl.command_execution_status.COMPLETE}
        assert (session.outputs()["y"] == 256 * value**2).all()


def test_zero_kernels_is_unsupported(opened, onnx_file):
    with pytest.raises(Unsupported, match="launches no OpenCL kernel"):
        opened(onnx_file("nothing", "g (float[4] x) => (float[4] y) { y = Identity (x) }"), "opencl")


@pytest.mark.parametrize("options", [{"opencl_platform": "no such"}, {"opencl_platform": 99}, {"opencl_device": 99}])
def test_a_wrong_choice_lists_the_right_ones(opened, product, options):
    with pytest.raises(Unsupported, match=rf"backend\.{next(iter(options))}=.* This node has 0: "):
        opened(product, "opencl", options)


def test_control_flow_is_refused(opened, models):
    with pytest.raises(ModelError, match="fixed list of kernels"):
        opened(models / "if_branch.tflite", "opencl")
