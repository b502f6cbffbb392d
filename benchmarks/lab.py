"""A cluster on one machine, for the benchmarks and the tests. It needs root, `unshare`, `nsenter` and `ip`.

Each machine has its own network, mounts, host name, cache and core locks. None has a route out of the lab, and only
the head sees the `work` folder, so models and results can travel only through Ray.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

INFERLAP = str(Path(sys.executable).with_name("inferlap"))
HEAD_IP = "10.99.0.1"
ADDRESS = f"{HEAD_IP}:6379"
PATIENCE_SECS = 300
"""For what must happen, however busy the machine is."""
FORK_SERVER = "target/processes/boot.py"
NODE_IS_UP = "SIGTERM stops it"


def possible() -> bool:
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip", "mount", "hostname")))
    return (
        tools and subprocess.run(["unshare", "--net", "--mount", "--uts", "true"], capture_output=True).returncode == 0
    )


def until(condition: Callable[[], object], secs: float = PATIENCE_SECS) -> bool:
    deadline = time.monotonic() + secs
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def send(process: psutil.Process, number: int = signal.SIGKILL) -> bool:
    with suppress(psutil.NoSuchProcess):
        process.send_signal(number)
        return True
    return False


class Machine:
    def __init__(self, name: str, ip: str, root: Path, env: Mapping[str, str]) -> None:
        self.name, self.ip, self.folder, self.work = name, ip, root / name, root / "work"
        self.folder.mkdir()
        self.log = self.folder / "node.log"
        self.node: subprocess.Popen[bytes] | None = None
        self.env = {
            **{key: value for key, value in os.environ.items() if not key.startswith("RAY_")},
            **env,
            "HOME": str(self.folder),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "XDG_CONFIG_HOME": str(self.folder / "config"),
            "INFERLAP_LOCK_DIR": str(self.folder / "locks"),
            "RAY_TMPDIR": str(root),
            "TMPDIR": str(root),
        }
        setup = f"ip link set lo up && hostname {name} && echo up && exec cat"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-c", setup], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline() == b"up\n"
        self.pid = self._holder.pid
        self._network = Path(f"/proc/{self.pid}/ns/net").readlink()

    def start(self, *words: object, env: Mapping[str, str] | None = None, **options) -> subprocess.Popen:
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "env", "-C", str(self.work)]
        return subprocess.Popen([*enter, *map(str, words)], env={**self.env, **(env or {})}, **options)

    def run(self, *words: object, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess:
        with self.start(*words, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def shell(self, script: str) -> None:
        done = self.run("sh", "-ec", script)
        assert done.returncode == 0, done.stderr

    def inside(self, path: Path) -> Path:
        """The path as this machine sees it."""
        return Path(f"/proc/{self.pid}/root") / path.relative_to("/")

    def start_node(self, *words: str, env: Mapping[str, str] | None = None) -> None:
        with self.log.open("wb") as log:
            self.node = self.start(INFERLAP, "node", *words, env=env, stdout=log, stderr=log)

    def wait_for_node(self) -> None:
        until(lambda: NODE_IS_UP in self.log.read_text() or self.node.poll() is not None)
        assert NODE_IS_UP in self.log.read_text(), self.log.read_text()

    def stop_node(self) -> int:
        self.node.terminate()
        return self.node.wait(PATIENCE_SECS)

    def processes(self) -> list[psutil.Process]:
        found = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if pid != self.pid and Path(f"/proc/{pid}/ns/net").readlink() == self._network:
                    found.append(psutil.Process(pid))
        return found

    def named(self, text: str) -> list[psutil.Process]:
        """The processes whose program, or the title that Ray gave them, has that text."""
        return [each for each in self.processes() if text in command_line(each).partition(" ")[0]]

    def measuring(self) -> list[psutil.Process]:
        """Ray's actors, the fork servers and the trials: all that must end with a sweep."""
        return self.named("ray::Agent") + [each for each in self.processes() if FORK_SERVER in command_line(each)]

    def trials(self) -> list[psutil.Process]:
        forked = {each.pid: each for each in self.processes() if FORK_SERVER in command_line(each)}
        with suppress(psutil.NoSuchProcess):
            return [each for each in forked.values() if each.ppid() in forked]
        return []

    def power_off(self) -> None:
        while left := self.processes():
            for process in left:
                send(process)
            time.sleep(0.05)

    def close(self) -> None:
        self.power_off()
        self._holder.communicate()


def command_line(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


class Lab:
    """Machines on one bridge, which is on the head."""

    def __init__(self, root: Path, stack: ExitStack, env: Mapping[str, str]) -> None:
        self.work = root / "work"
        self.work.mkdir()
        self._root, self._stack = root, stack
        self._env = {"RAY_AUTH_TOKEN": secrets.token_hex(16), **env}
        self.workers: list[Machine] = []
        self.head = self._machine("head", HEAD_IP)
        self.head.shell(f"ip link add lan type bridge; ip address add {HEAD_IP}/24 dev lan; ip link set lan up")

    def start_cluster(self, *head_words: str, **workers: Sequence[str]) -> None:
        """The words are flags of `inferlap node`: the head's, and each worker's by its name."""
        self.head.start_node("--head", *head_words)
        self.head.wait_for_node()
        for name, words in workers.items():
            self.add(name).start_node("--address", ADDRESS, *words)
        for worker in self.workers:
            worker.wait_for_node()

    def add(self, name: str) -> Machine:
        self.workers.append(worker := self._machine(name, f"10.99.0.{len(self.workers) + 2}"))
        self.head.shell(f"ip link add {name} up master lan type veth peer name eth0 netns {worker.pid}")
        worker.shell(f"ip address add {worker.ip}/24 dev eth0; ip link set eth0 up")
        worker.shell(f"mount -t tmpfs empty {self.work}")
        return worker

    def plug(self, worker: Machine, plugged: bool) -> None:
        """Unplugged, its packets vanish, and no error tells either side."""
        self.head.shell(f"ip link set {worker.name} {'master lan' if plugged else 'nomaster'}")

    def strays(self) -> list[str]:
        """What is left of a sweep, after the time that Ray needs to end a hung actor."""
        machines = [self.head, *self.workers]
        until(lambda: not any(machine.measuring() for machine in machines))
        return [f"{machine.name}: {command_line(each)}" for machine in machines for each in machine.measuring()]

    def _machine(self, name: str, ip: str) -> Machine:
        machine = Machine(name, ip, self._root, self._env)
        self._stack.callback(machine.close)
        return machine


@contextmanager
def lab(env: Mapping[str, str] | None = None) -> Iterator[Lab]:
    with ExitStack() as stack:
        # Ray's socket paths below this must fit in 107 bytes.
        root = stack.enter_context(tempfile.TemporaryDirectory(prefix="lab", dir="/tmp"))
        yield Lab(Path(root), stack, env or {})
