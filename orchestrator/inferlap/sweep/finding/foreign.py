"""Recognises the files that people take for models but that no backend runs, and says what to do with each.

A file is judged by its first bytes, the names inside it, or its own name. It is never loaded, since a pickle runs code.
"""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path


@dataclass(frozen=True)
class ForeignKind:
    """A kind of file that cannot be run as it is. Any one of its signs is enough."""

    title: str
    """It completes "x is ..."."""
    advice: str
    start: bytes | None = None
    """A regular expression for the file's first bytes."""
    member: str | None = None
    """For a zip file, a glob for a name that it holds."""
    names: str = ""
    """Globs for the file's own name, in lower case, with spaces between them. They are asked last."""
    runs_as: str | None = None
    """The suffix under which such a file does run."""
    may_be_tar: bool = False
    """Whether it is a kind of compression, within which a tar file of models may lie."""

    def explain(self, file: object) -> str:
        return f"{file} is {self.title}. {self.advice}"


_FROM_TORCH = 'torch.onnx.export(model.eval(), (example_input,), "model.onnx"'
_FROM_WEIGHTS = (
    f"Load it into its model in your own program, and export that: {_FROM_TORCH}). "
    "For a Hugging Face model, run `optimum-cli export onnx --model NAME FOLDER`."
)
_USE_SOURCE = "Measure the ONNX or TensorFlow Lite model that it was made from."

KINDS = (
    ForeignKind(
        "a Git LFS pointer, not the file itself",
        "Run `git lfs pull` in its repository.",
        start=rb"version https://git-lfs",
    ),
    ForeignKind(
        "a web page, not a model",
        "Download the raw file.",
        start=rb"(?is)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype html|html|head|!-- saved from)",
    ),
    ForeignKind(
        "a TorchScript model",
        f"Export it to ONNX: model = torch.jit.load(FILE); {_FROM_TORCH}, dynamo=False).",
        start=rb"(?s)....PTMF",
        member="*/constants.pkl",
        names="*.torchscript *.ptl",
    ),
    ForeignKind(
        "a PyTorch exported program", "Rename it to end in .pt2.", member="*/models/model.json", runs_as=".pt2"
    ),
    ForeignKind("a Keras model", "Rename it to end in .keras.", member="model.weights.h5", runs_as=".keras"),
    ForeignKind(
        "a PyTorch checkpoint or state dict, which has weights but no graph",
        _FROM_WEIGHTS,
        start=rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19",
        member="*/data.pkl",
        names="*.pt *.pth *.ckpt pytorch_model*.bin",
    ),
    ForeignKind(
        "a safetensors file, which has weights but no graph",
        _FROM_WEIGHTS,
        start=rb'(?s)....\0\0\0\0\{\s*"',
        names="*.safetensors",
    ),
    ForeignKind(
        "an HDF5 file that holds no Keras model, at most its weights",
        'Build the model in your own program, call model.load_weights(FILE), and then model.save("model.keras").',
        start=rb"\x89HDF\r\n",
    ),
    ForeignKind(
        "a Paddle model",
        "Convert it: paddle2onnx --model_dir FOLDER --model_filename MODEL --params_filename PARAMS --save_file m.onnx",
        start=rb'\{"base_code":',
        names="*.pdmodel *.pdiparams *.pdparams __model__",
    ),
    ForeignKind(
        "a Python pickle, which inferlap never loads",
        "Load it in your own program, and export the model to ONNX with torch.onnx.export, skl2onnx or onnxmltools.",
        start=rb"\x80[\x02-\x05]",
        names="*.pkl *.pickle *.joblib",
    ),
    ForeignKind(
        "NumPy data, not a model",
        "To use it as an input, give model.inputs.NAME.file=FILE.",
        start=rb"\x93NUMPY",
        names="*.npz",
    ),
    ForeignKind(
        "a TensorFlow checkpoint, which has only weights",
        "Restore it in your own program, and write a SavedModel with tf.saved_model.save.",
        names="*.ckpt*.index *.ckpt*.meta *.data-?????-of-?????",
    ),
    ForeignKind(
        "a TensorFlow graph written as text",
        "Freeze it with its weights, and save it with tf.io.write_graph(..., as_text=False).",
        start=rb"node \{\s+name:",
        names="*.pbtxt",
    ),
    ForeignKind(
        "a TensorFlow.js model",
        "Convert a layers model: tensorflowjs_converter --input_format tfjs_layers_model --output_format keras "
        "model.json model.h5. For a graph model, use tfjs_graph_converter.",
        start=rb'(?s)(\xef\xbb\xbf)?\s*\{.*("modelTopology"|"weightsManifest"|"(graph|layers)-model")',
        names="group*-shard*of*",
    ),
    ForeignKind(
        "a Core ML model, which runs only on Apple's systems",
        "Export the model that it was made from to ONNX, or try onnxmltools.convert_coreml.",
        names="*.mlmodel *.mlpackage *.mlmodelc",
    ),
    ForeignKind(
        "a TensorRT engine, which is built for one GPU",
        "Measure the ONNX model that it was built from, with device=gpu backend.providers=TensorrtExecutionProvider.",
        start=rb"[fp]trt",
        names="*.engine *.plan *.trt",
    ),
    ForeignKind("an ncnn model", _USE_SOURCE, start=rb"7767517\s", names="*.param *.ncnn.bin"),
    ForeignKind("an MNN model", _USE_SOURCE, names="*.mnn"),
    ForeignKind("an RKNN model, compiled for a Rockchip NPU", _USE_SOURCE, start=rb"RKNN", names="*.rknn"),
    ForeignKind("a Hailo model, compiled for its NPU", _USE_SOURCE, start=rb"\x01HEF", names="*.hef"),
    ForeignKind("a Qualcomm DLC model", _USE_SOURCE, names="*.dlc"),
    ForeignKind("a Caffe model", "Convert it to ONNX with caffe2onnx.", names="*.caffemodel *.prototxt"),
    ForeignKind("a Darknet model", "Load it in a PyTorch port of Darknet, and export it to ONNX.", names="*.weights"),
    ForeignKind(
        "a LiteRT-LM bundle",
        "Take the .tflite models out of it with LiteRT-LM's litertlm_peek, or measure the model's .gguf file.",
        start=rb"LITERTLM",
        names="*.litertlm",
    ),
    ForeignKind("compressed with gzip", "Unpack it with gunzip.", start=rb"\x1f\x8b\x08", may_be_tar=True),
    ForeignKind(
        "compressed with xz, bzip2, zstd, 7-Zip or RAR",
        "Unpack it first.",
        start=rb"\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
        may_be_tar=True,
    ),
)
LFS_POINTER = KINDS[0]
ARCHIVE = ForeignKind("an archive", "Name it, to measure the models in it.")


def by_content(path: Path, head: bytes) -> ForeignKind | None:
    """The kind that a file's first bytes show, or the names in it if it is a zip file."""
    members = _zip_members(path) if head.startswith(b"PK") else []
    for kind in KINDS:
        if kind.start and re.match(kind.start, head):
            return kind
        if kind.member and any(fnmatchcase(name, kind.member) for name in members):
            return None if path.suffix.lower() == kind.runs_as else kind
    return None


def by_name(name: str) -> ForeignKind | None:
    return next((kind for kind in KINDS if any(fnmatchcase(name.lower(), each) for each in kind.names.split())), None)


def _zip_members(path: Path) -> list[str]:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        return []
