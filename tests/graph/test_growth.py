"""A graph costs in proportion to its size. Calls are counted, not timed, so a busy machine changes nothing."""

import cProfile
import pstats
import subprocess
import sys

import pytest

from graph.building import TFLiteFile, onnx_text
from inferlap.analysis.operators import static_metrics, static_rows
from inferlap.analysis.roofline import Roof, place
from inferlap.graph import ONNX, TFLITE, Graph, InputRequest, Operator, Tensor
from inferlap.job import MemoryLevel

SMALL, LARGE = 30, 240


def calls(function, *arguments):
    profile = cProfile.Profile()
    profile.runcall(function, *arguments)
    return pstats.Stats(profile).total_calls


def onnx_chain(folder, length):
    weights = ", ".join(f"float[2] w{step} = {{1, 2}}" for step in range(length))
    nodes = " ".join(f"x{step + 1} = Add(x{step}, w{step})" for step in range(length))
    return onnx_text(folder, f"chain (float[1, 2] x0) => (float[1, 2] x{length}) <{weights}> {{ {nodes} }}")


def tflite_chain(folder, length):
    file = TFLiteFile()
    last = file.input(1, 2)
    for _ in range(length):
        file.operator("ADD", [last, (2,)])
        (last,) = file.current.outputs
    return file.save(folder)


@pytest.mark.parametrize(("format", "chain"), [(ONNX, onnx_chain), (TFLITE, tflite_chain)], ids=["onnx", "tflite"])
def test_reading_costs_no_more_for_each_operator_of_a_longer_chain(tmp_path, format, chain):
    def calls_each(length):
        path = chain(tmp_path, length)
        assert format.read(path, InputRequest()).flops == 2 * length
        return calls(format.read, path, InputRequest()) / length

    assert calls_each(LARGE) <= 1.05 * calls_each(SMALL)


class CountedPlace(int):
    """A tensor's place whose lookups are calls, so that a search through a tuple or a copy of a set is counted."""

    def __eq__(self, other):
        return int(self) == int(other)

    def __hash__(self):
        return int(self)


def test_the_analysis_costs_no_more_for_each_operator_of_a_longer_chain():
    def analyse(graph):
        static_metrics(graph)
        place(static_rows(graph, [MemoryLevel("L2", 1_000)]), graph, Roof(1e9, 1e8))

    def calls_each(length):
        tensors = tuple(Tensor(str(each), "float32", (2,), 8, constant=each % 2 == 1) for each in range(2 * length + 1))
        places = list(map(CountedPlace, range(len(tensors))))
        operators = tuple(
            Operator(str(at), "Add", (places[at], places[at + 1]), (places[at + 2],), 0, 2)
            for at in range(0, 2 * length, 2)
        )
        return calls(analyse, Graph((), tensors, operators, (places[0],), tuple(places[2::2]))) / length

    assert calls_each(LARGE) <= 1.05 * calls_each(SMALL)


def test_importing_the_package_loads_no_reader_and_no_numpy():
    code = "import sys, inferlap.graph; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    heavy = ("numpy", "onnx", "flatbuffers", *(f"inferlap.graph.{each}" for each in ("onnx", "tflite", "deduction")))
    assert "inferlap.graph.formats" in loaded
    assert [name for name in loaded if name.startswith(heavy)] == []
