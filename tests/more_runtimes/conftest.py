import re
import shutil
import subprocess

import numpy as np
import pytest

from inferlap import plugins
from inferlap.backend import Setup
from inferlap.graph import InputRequest
from inferlap.target.trial import inputs
from support import missing


@pytest.fixture(scope="session")
def opened():
    """A session in this process that has run once on seeded inputs, with those inputs and the model's graph."""

    def open_session(name, path, request=None, threads=1, device="cpu", **options):
        backend = plugins.backend(name)
        format = next(each.name for each in backend.formats if path.suffix.lower() in each.suffixes)
        defaults = {key: option.default for key, option in backend.options.items()}
        setup = Setup(path, format, device, threads, defaults | options, request or InputRequest())
        session = backend.open(setup)
        arrays = inputs.make(session.inputs(), setup.request, 0)
        session.feed(arrays)
        session.run()
        return session, [np.array(each) for each in arrays.values()], backend.graph(setup)

    return open_session


@pytest.fixture(scope="module")
def traced(module_inferlap):
    """Runs the command as outside CI, in a network of its own that leads nowhere. Returns the calls that it traced."""
    if not shutil.which("strace") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        missing("strace, and the right to make a network namespace")
    trace, home = module_inferlap.folder / "trace", module_inferlap.folder / "home"
    home.mkdir()
    unset = [f"--unset={name}" for name in ("CI", "OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY")]
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s", "200", "-e", "trace=execve,connect,sendto,sendmmsg"]
    prefix = ["unshare", "--net", "env", *unset, f"HOME={home}", *strace, "-o", trace]

    def run(command, *words):
        """Returns what the command gave, and every call that named an internet address."""
        result = command(*words, prefix=prefix)
        calls = trace.read_text()
        assert "execve(" in calls, "nothing was traced"
        return result, re.findall(r".*AF_INET.*", calls) + [str(each) for each in home.glob("intel")]

    return run
