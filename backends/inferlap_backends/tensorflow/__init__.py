"""The TensorFlow backend: it runs frozen graphs, SavedModels and Keras files, each through a session's callable."""

from collections.abc import Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import ClassVar

from inferlap.backend import Backend, Option, Session, Setup
from inferlap_backends.tensorflow.formats import FROZEN, KERAS, KERAS_H5, KERAS_NAMES, SAVED_MODEL
from inferlap_backends.tensorflow.installing import INSTALL_HINT


class TensorFlow(Backend):
    """Describes the backend to inferlap. Importing this does not import TensorFlow."""

    formats = default_for = (FROZEN, SAVED_MODEL, KERAS, KERAS_H5)
    devices = ("cpu", "gpu", "gpu_hidden")
    options: ClassVar[Mapping[str, Option]] = {
        "intra_op_threads": Option(int | None, None, "Threads that share one operator's work. Default: threads."),
        "inter_op_threads": Option(
            int | None,
            None,
            "Operators that may run at once; -1 runs them on the calling thread. Default: threads.",
            worth_trying=(-1,),
        ),
    }
    preload = ("tensorflow", "inferlap_backends.tensorflow.session")
    install_hint = INSTALL_HINT
    builds = True

    def environment(self, setup: Setup) -> Mapping[str, str]:
        return {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "1"}

    def setup_code(self, setup: Setup) -> str | None:
        intra, inter = (setup.options[f"{pool}_op_threads"] or setup.threads for pool in ("intra", "inter"))
        lines = [
            "import tensorflow as tf",
            "",
            "config = tf.compat.v1.ConfigProto(",
            f"    intra_op_parallelism_threads={intra},",
            f"    inter_op_parallelism_threads={inter},",
            *(["    device_count={'GPU': 0},"] if setup.device == "cpu" else []),
            ")",
            "session = tf.compat.v1.Session(graph=tf.Graph(), config=config)  # Load the model into session.graph.",
        ]
        return "\n".join(lines)

    def build_key(self, setup: Setup) -> str:
        return repr([each.version for name in ("tensorflow", "keras") for each in distributions(name=name)])

    def build(self, setup: Setup, folder: Path) -> None:
        """Exports a Keras model as a SavedModel. That takes seconds, so it is done once and not in each trial."""
        if setup.format in KERAS_NAMES:
            from inferlap_backends.tensorflow.graphdef.files import export_keras

            export_keras(setup.path, folder)

    def open(self, setup: Setup) -> Session:
        from inferlap_backends.tensorflow.session import TensorFlowSession

        return TensorFlowSession(setup)
