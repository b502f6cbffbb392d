"""The three kinds of file that TensorFlow runs. Their readers are imported only when a file is read."""

from pathlib import Path

from inferlap.graph import Format, Graph, InputRequest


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


def _write_frozen(name: str, path: Path) -> None:
    from inferlap_backends.tensorflow.graphdef.writer import write_builtin

    write_builtin(name, path)


FROZEN = Format("graphdef", "a frozen TensorFlow graph", (".pb",), read=_read_frozen, write_builtin=_write_frozen)
SAVED_MODEL = Format("savedmodel", "a TensorFlow SavedModel", marker="saved_model.pb", read=_read_saved_model)
KERAS = Format("keras", "a Keras model", (".keras",), read=_read_keras)
