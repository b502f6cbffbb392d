"""Graphs of 20,000 operators, beside an older release: `python benchmarks/big_graph.py [OLDER_INFERLAP]`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

OPERATORS = 20_000
WIDTH = 8
JOBS = {
    "inspect": (("inspect", "{model}"), 2),
    "inspect --json": (("inspect", "{model}", "--json"), 2),
    "run protocol=quick": (("run", "model={model}", "protocol=quick"), 1),
}
"""The words of each command, and how often it is run."""


def write_graphs(folder: Path, operators: int = OPERATORS) -> list[Path]:
    """Writes one chain as .onnx and as .tflite: a matrix product, a tanh and a sum, over and over.

    In this order onnxruntime fuses nothing. Fusing thousands of nodes would double the time that it takes to load.
    """
    import numpy as np

    random = np.random.RandomState(0)
    # Orthogonal matrices and biases keep the values away from denormal numbers, which are slow.
    cycle = (lambda: np.linalg.qr(random.randn(WIDTH, WIDTH))[0], lambda: None, lambda: random.randn(WIDTH))
    weights = [cycle[place % 3]() for place in range(operators)]
    weights = [None if each is None else each.astype(np.float32) for each in weights]
    paths = [folder / "chain.onnx", folder / "chain.tflite"]
    for path, chain in zip(paths, (onnx_chain, tflite_chain), strict=True):
        path.write_bytes(chain(weights))
    return paths


def onnx_chain(weights: list) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    nodes, stored = [], []
    for place, weight in enumerate(weights):
        inputs = [f"x{place}"]
        if weight is not None:
            stored.append(numpy_helper.from_array(weight, f"w{place}"))
            inputs.append(f"w{place}")
        nodes.append(helper.make_node(("MatMul", "Tanh", "Add")[place % 3], inputs, [f"x{place + 1}"], f"op{place}"))
    first, last = (helper.make_tensor_value_info(f"x{end}", TensorProto.FLOAT, [1, WIDTH]) for end in (0, len(weights)))
    graph = helper.make_graph(nodes, "chain", [first], [last], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def tflite_chain(weights: list) -> bytes:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def made(kind, **fields):
        table = kind()
        vars(table).update(fields)
        return table

    tensors = [made(schema.TensorT, name=f"x{place}", shape=[1, WIDTH]) for place in range(len(weights) + 1)]
    buffers, operators = [schema.BufferT()], []
    for place, weight in enumerate(weights):
        inputs = [place]
        if weight is not None:
            inputs.append(len(tensors))
            tensors.append(made(schema.TensorT, name=f"w{place}", shape=list(weight.shape), buffer=len(buffers)))
            buffers.append(made(schema.BufferT, data=weight.ravel().view("uint8")))
        operators.append(made(schema.OperatorT, opcodeIndex=place % 3, inputs=inputs, outputs=[place + 1]))
    for operator in operators[0::3]:
        operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
        operator.builtinOptions = schema.FullyConnectedOptionsT()
    numbers = (getattr(schema.BuiltinOperator, name) for name in ("FULLY_CONNECTED", "TANH", "ADD"))
    codes = [made(schema.OperatorCodeT, builtinCode=number, deprecatedBuiltinCode=number) for number in numbers]
    subgraph = made(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[len(weights)], operators=operators)
    model = made(schema.ModelT, version=3, operatorCodes=codes, subgraphs=[subgraph], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def cost(command: Path, words: list[str]) -> tuple[float, float]:
    """The wall time in seconds, and the peak memory in MB of the largest process that the command waited for."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        process = subprocess.Popen([command, *words], cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        secs, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{command} {' '.join(words)} exited with {process.returncode}:\n{errors.read().decode()}")
    return secs, usage.ru_maxrss * 1024 / 1e6


def compare(ours: Path, theirs: Path | None) -> None:
    """Prints a row for each graph and command. `ours` and `theirs` are `inferlap` commands, which take turns."""
    commands = [each.absolute() for each in (ours, theirs) if each]
    headers = ["graph", "command", "seconds", "peak MB"]
    headers += ["older, seconds", "older, peak MB", "time over it", "memory over it"] if theirs else []
    print(f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
    # A child's peak memory starts from its parent's, so the graphs are made, and the commands started, in fresh ones.
    fresh = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        for model in fresh.submit(write_graphs, Path(folder)).result():
            for name, (template, repeats) in JOBS.items():
                words = [word.format(model=model) for word in template]
                turns = [[fresh.submit(cost, each, words).result() for each in commands] for _ in range(repeats)]
                sides = [tuple(map(median, zip(*side, strict=True))) for side in zip(*turns, strict=True)]
                cells = [f"{secs:.1f} | {peak_mb:.0f}" for secs, peak_mb in sides]
                cells += [f"{new / old:.2f}" for new, old in zip(*sides, strict=True)] if theirs else []
                print(f"| {model.name} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("older", type=Path, nargs="?", help="the `inferlap` command of the release to compare with")
    compare(Path(sys.executable).parent / "inferlap", parser.parse_args().older)
