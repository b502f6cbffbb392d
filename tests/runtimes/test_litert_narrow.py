"""LiteRT's inputs of the types that numpy lacks."""

import numpy as np
import pytest

from graph.building import TFLiteFile
from inferlap.graph import InputRequest, InputSpec
from inferlap.target.trial import inputs


@pytest.mark.parametrize("dtype", ["bfloat16", "int4"])
def test_a_narrow_input_arrives_with_its_values(opened, tmp_path, dtype):
    file = TFLiteFile()
    x = file.input(2, 8)
    file.current.tensors[x].type = getattr(file.schema.TensorType, dtype.upper())
    file.operator("CAST", [x])
    arrays = inputs.make([InputSpec("t0", dtype, (2, 8))], InputRequest(), seed=0)

    session, graph = opened(file.save(tmp_path), arrays=arrays)

    assert session.inputs()[0].dtype == dtype and len(session.hooks(graph).steps) == 1
    np.testing.assert_array_equal(session.outputs()["t1"], arrays["t0"].astype(np.float32))
