"""Messages between a target and its trials."""

import io
import pickletools
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from inferlap.target.processes import channel

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=20)
ARRAYS = arrays.arrays(st.sampled_from(["f4", ">i2", "bool", "U3", "S2"]), SHAPES)


def passed(*messages):
    ours, theirs = Pipe()
    with ours, theirs, ThreadPoolExecutor(1) as reader:
        received = reader.submit(lambda: [channel.receive(theirs) for _ in messages])
        for each in messages:
            channel.send(ours, each)
        return received.result()


@given(st.lists(ARRAYS | ARRAYS.map(np.transpose), max_size=3))
def test_arrays_of_any_size_and_layout_arrive_whole_and_leave_the_next_message_alone(sent):
    received, following = passed(sent, "next")
    assert following == "next" and all(each.flags.writeable for each in received)
    assert [(a.dtype, a.shape, a.tobytes()) for a in received] == [(a.dtype, a.shape, a.tobytes()) for a in sent]


def test_an_array_of_objects_arrives():
    assert passed(np.array(["a", b"b"], object))[0].tolist() == ["a", b"b"]


def test_a_large_array_is_not_copied_into_the_pickle_which_names_no_private_module_of_numpy():
    ours, theirs = Pipe()
    with ours, theirs:
        channel.send(ours, [np.ones(3), np.ones(1000)])
        pickled = theirs.recv_bytes()
        assert len(pickled) < 1000 and theirs.recv_bytes() == np.ones(1000).tobytes()
    names = [value for _, value, _ in pickletools.genops(io.BytesIO(pickled)) if isinstance(value, str)]
    assert [name for name in names if name.startswith("numpy")] == ["numpy"]
