"""Reads frozen graphs and SavedModels into protocol buffers, and exports Keras files as SavedModels."""

import io
import os
import re
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from google.protobuf.message import DecodeError

from inferlap.backend import ModelError, Unsupported
from inferlap.graph.files import mapped
from inferlap_backends.tensorflow.graphdef import protos
from inferlap_backends.tensorflow.graphdef.protos import Proto
from inferlap_backends.tensorflow.installing import INSTALL_HINT


def graph_def(path: Path, kind: Any = protos.GraphDef) -> Proto:
    """The GraphDef in a frozen graph's file, as a message of the class `kind`."""
    graph = _parse(path, kind)
    if graph is not None and graph.node and all(node.op for node in graph.node):
        return graph
    if (saved := _parse(path, protos.SavedModel)) is not None and any(m.graph_def.node for m in saved.meta_graphs):
        raise ModelError(
            f"{path.name} is a SavedModel, not a frozen graph. Name it saved_model.pb, beside its variables folder."
        )
    raise ModelError(f"{path.name} is not a binary TensorFlow GraphDef, or it is cut short. Export or copy it again.")


def meta_graph(folder: Path) -> Proto:
    """The MetaGraphDef of a SavedModel that is meant for serving."""
    saved = _parse(folder / "saved_model.pb", protos.SavedModel)
    if saved is None or not saved.meta_graphs:
        raise ModelError(f"{folder.name}/saved_model.pb is not a SavedModel, or it is cut short. Export it again.")
    return min(saved.meta_graphs, key=lambda m: ("serve" not in m.meta_info_def.tags, len(m.meta_info_def.tags)))


def _parse(path: Path, kind: Any) -> Proto | None:
    with mapped(path, "a TensorFlow model") as content:
        try:
            return kind.FromString(content[:])
        except DecodeError:
            return None


def export_keras(path: Path, folder: Path) -> None:
    """Writes a Keras model's forward pass as a SavedModel. Safe mode runs none of the Python that a file may hold."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        import h5py
        import keras
    except ImportError:
        raise Unsupported(f"Reading {path.name} needs TensorFlow and Keras. {INSTALL_HINT}") from None
    try:
        with TemporaryDirectory() as scratch:
            # Keras goes by the suffix, in lower case, and its version 2 wrote HDF5 under any name.
            link = Path(scratch, "model.h5" if h5py.is_hdf5(path) else "model.keras")
            link.symlink_to(path.resolve())
            model = keras.saving.load_model(link, compile=False, safe_mode=True)
    except Exception as error:
        raise ModelError(
            f"Keras cannot load {path.name}: {_gist(error)}. It is loaded in safe mode, without Lambda layers and "
            "custom classes. If you trust the file, load it yourself (one from Keras 2 may need the package tf_keras), "
            "call model.export(FOLDER), and measure that."
        ) from error
    try:
        with redirect_stdout(io.StringIO()):
            model.export(str(folder))
    except Exception as error:
        raise ModelError(
            f"Keras cannot export {path.name}: {_gist(error)}. Save it with a keras.Input, which gives its shapes."
        ) from error


def _gist(error: Exception) -> str:
    """The first sentence of an error, because Keras goes on to print the model's whole config."""
    return re.split(r"\.\s|\n", str(error).strip())[0][:300].rstrip(".")
