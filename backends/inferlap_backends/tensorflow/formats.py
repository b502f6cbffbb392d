"""The kinds of file that TensorFlow runs. Their readers are imported only when a file is read."""

import mmap
from pathlib import Path

from inferlap.graph import Format, Graph, InputRequest

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


def _read_frozen(path: Path, request: InputRequest) -> Graph:
    from inferlap_backends.tensorflow.graphdef import files, pruning, reader

    return reader.read(pruning.of_graph(files.graph_def(path), request), request)


def _read_saved_model(path: Path, request: InputRequest) -> Graph:
    from inferlap_backends.tensorflow.graphdef import files, pruning, reader

    return reader.read(pruning.of_signature(files.meta_graph(path), request), request)


def _read_keras(path: Path, request: InputRequest) -> Graph:
    from tempfile import TemporaryDirectory

    from inferlap_backends.tensorflow.graphdef.files import export_keras

    with TemporaryDirectory() as folder:
        export_keras(path, Path(folder))
        return _read_saved_model(Path(folder), request)


def _holds_keras_model(path: Path) -> bool:
    """Keras stores the layers in the attribute `model_config`. A file of weights or of data has none."""
    with path.open("rb") as file:
        if file.read(len(HDF5_MAGIC)) != HDF5_MAGIC:
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(b"model_config\0") >= 0


def _write_frozen(name: str, path: Path) -> None:
    from inferlap_backends.tensorflow.graphdef.writer import write_builtin

    write_builtin(name, path)


FROZEN = Format("graphdef", "a frozen TensorFlow graph", (".pb",), read=_read_frozen, write_builtin=_write_frozen)
SAVED_MODEL = Format("savedmodel", "a TensorFlow SavedModel", marker="saved_model.pb", read=_read_saved_model)
KERAS = Format("keras", "a Keras model", (".keras",), read=_read_keras)
KERAS_H5 = Format(
    "keras-h5", "a Keras model in HDF5", (".h5", ".hdf5"), (0, HDF5_MAGIC), read=_read_keras, confirm=_holds_keras_model
)
KERAS_NAMES = (KERAS.name, KERAS_H5.name)
