"""The ops pass's peak memory beside the timing's: `python benchmarks/ops_memory.py [OLDER_INFERLAP]`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

LAYERS = 18
WIDTH = 2048
"""With `LAYERS`, this makes 302 MB of weights."""


def write_models(folder: Path, layers: int = LAYERS, width: int = WIDTH) -> list[Path]:
    """Writes one seeded stack of dense layers: as .onnx with its weights inside, with external data, and as .tflite."""
    random = np.random.default_rng(0)
    weights = [(random.random((width, width), np.float32) - 0.5) * (12 / width) ** 0.5 for _ in range(layers)]
    paths = [folder / name for name in ("embedded.onnx", "external.onnx", "dense.tflite")]
    write_onnx(paths[0], weights, external=False)
    write_onnx(paths[1], weights, external=True)
    write_tflite(paths[2], weights)
    return paths


def write_onnx(path: Path, weights: list, *, external: bool) -> None:
    import onnx
    from onnx import helper

    width = len(weights[0])
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"], f"layer{n}") for n in range(len(weights))]
    ports = ([helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, width])] for n in (0, len(weights)))
    stored = [onnx.numpy_helper.from_array(weight, f"w{n}") for n, weight in enumerate(weights)]
    graph = helper.make_graph(nodes, "dense", *ports, stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, save_as_external_data=external, location=f"{path.stem}.data")


def write_tflite(path: Path, weights: list) -> None:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def table(kind: str, **fields):
        made = getattr(schema, f"{kind}T")()
        vars(made).update(fields)
        return made

    count, width, dense = len(weights), len(weights[0]), schema.BuiltinOperator.FULLY_CONNECTED
    tensors = [table("Tensor", name=f"x{n}", shape=[1, width]) for n in range(count + 1)]
    tensors += [table("Tensor", name=f"w{n}", shape=[width, width], buffer=n + 1) for n in range(count)]
    options = {
        "builtinOptionsType": schema.BuiltinOptions.FullyConnectedOptions,
        "builtinOptions": table("FullyConnectedOptions"),
    }
    operators = [table("Operator", inputs=[n, count + 1 + n, -1], outputs=[n + 1], **options) for n in range(count)]
    model = table(
        "Model",
        version=3,
        operatorCodes=[table("OperatorCode", builtinCode=dense, deprecatedBuiltinCode=dense)],
        subgraphs=[table("SubGraph", tensors=tensors, inputs=[0], outputs=[count], operators=operators)],
        buffers=[table("Buffer"), *(table("Buffer", data=weight.ravel().view(np.uint8)) for weight in weights)],
    )
    builder = flatbuffers.Builder(sum(weight.nbytes for weight in weights) + 2**20)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())


def peaks_bytes(results: Path) -> tuple[int, int | None]:
    """Returns the largest peak of a run's timing trials, and that of its ops trial unless it was skipped."""
    trials = pq.read_table(results / "trials.parquet").to_pylist()
    (ops_bytes,) = (trial["peak_rss_bytes"] for trial in trials if trial["kind"] == "ops")
    return max(trial["peak_rss_bytes"] for trial in trials if trial["kind"] == "timing"), ops_bytes


def compare(ours: Path, theirs: Path | None) -> None:
    """Prints a row for each model and `inferlap` command. `theirs` is that of an older release."""
    commands = {"this": ours, "older": theirs} if theirs else {"this": ours}
    print("| model | release | timing's peak, MB | ops pass's peak, MB | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for model in write_models(Path(folder)):
            for release, command in commands.items():
                out = Path(folder, f"{model.stem}-{release}")
                words = ["run", f"model={model}", "protocol=quick", "profile=true", f"out={out}"]
                subprocess.run([command.absolute(), *words], cwd=folder, stdout=subprocess.DEVNULL, check=True)
                timing_bytes, ops_bytes = peaks_bytes(out)
                ops = f"{ops_bytes / 1e6:.0f} | {ops_bytes / timing_bytes:.2f}" if ops_bytes else "skipped | –"
                print(f"| {model.name} | {release} | {timing_bytes / 1e6:.0f} | {ops} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("older", type=Path, nargs="?", help="the `inferlap` command of the release to compare with")
    compare(Path(sys.executable).with_name("inferlap"), parser.parse_args().older)
