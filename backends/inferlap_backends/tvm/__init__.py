"""The backend for Apache TVM."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from inferlap.backend import Backend, Option, Session, Setup
from inferlap.graph import ONNX, TFLITE
from inferlap_backends.pt2 import EXPORTED_PROGRAM
from inferlap_backends.tvm.formats import LIBRARY


class TVM(Backend):
    """Compiles a model with TVM and runs it, or runs a library that the user compiled."""

    formats = (ONNX, TFLITE, EXPORTED_PROGRAM, LIBRARY)
    default_for = (EXPORTED_PROGRAM, LIBRARY)
    devices = ("cpu", "gpu_hidden", "opencl", "gpu")
    options: ClassVar[Mapping[str, Option]] = {
        "target": Option(
            str | dict[str, Any] | None,
            None,
            "The CPU to compile for: an LLVM triple, a TVM tag, or a mapping of attributes. By default, the node's.",
        ),
        "rpc": Option(str | None, None, "HOST:PORT of the TVM RPC server that runs the model."),
        "cross_compiler": Option(str | None, None, "The C++ compiler that links for the board. By default, its own."),
        "opencl_platform": Option(int | str | None, None, "The OpenCL platform: its number, or part of its name."),
        "opencl_device": Option(int | str | None, None, "The OpenCL device: its number, or part of its name."),
        "tokens": Option(int | None, None, "Tokens per inference. By default, the size of the input of token ids."),
        "context": Option(int, 0, "Tokens that a library's cache already holds before each inference."),
        "prefill": Option(str, "prefill", "The function of the library that puts them there."),
    }
    runtime = "tvm"
    preload = ("inferlap_backends.tvm.preload", "tvm", "inferlap_backends.tvm.sessions")
    install_hint = "Install it with: pip install 'inferlap[tvm]'"
    builds = True

    def exclusive(self, device: str, options: Mapping[str, Any]) -> bool:
        return bool(options.get("rpc"))

    def environment(self, setup: Setup) -> Mapping[str, str]:
        # Left to bind its threads, TVM moves them off the trial's cores.
        variables = {"TVM_BIND_THREADS": "0"}
        if setup.device == "opencl":
            # PoCL, under its old and its new name for this, otherwise starts a thread for each core of the machine.
            variables |= dict.fromkeys(("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"), str(setup.threads))
        return variables

    def setup_code(self, setup: Setup) -> str | None:
        if setup.device != "cpu" or setup.options["rpc"]:
            return None
        is_library = setup.format == LIBRARY.name
        where = "" if is_library else "  # Copy it from its build's folder, in ~/.cache/inferlap/builds."
        lines = [
            "import os",
            "",
            f"os.environ['TVM_NUM_THREADS'] = '{setup.threads}'",
            "import tvm",
            "from tvm import relax",
            "",
            f"library = tvm.runtime.load_module({str(setup.path) if is_library else './model.so'!r}){where}",
            "machine = relax.VirtualMachine(library, tvm.cpu())",
        ]
        return "\n".join(lines)

    def build_key(self, setup: Setup) -> str:
        from inferlap_backends.tvm.compiler import build_key

        return build_key(setup)

    def build(self, setup: Setup, folder: Path) -> None:
        from inferlap_backends.tvm.compiler import build

        build(setup, folder)

    def open(self, setup: Setup) -> Session:
        from inferlap_backends.tvm.sessions import open_session

        return open_session(setup)
