"""The target for a board that has Python. It gets inferlap's own trial code, and installs nothing."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

from inferlap.errors import Unsupported
from inferlap.remote.base import RemoteTarget, Visit
from inferlap.remote.storage import from_home
from inferlap.target import frames
from inferlap.target.base import Answer
from inferlap.target.machine.facts import Facts
from inferlap.target.machine.sensors import Climate
from inferlap.target.rounds import Launch, Receipt, Round, RoundEvent
from inferlap.target.serving import Call, Raised, Returned, Waiting

_START_SECS = 300.0
"""A small board compiles the code and imports numpy from a slow card."""
_MAIN = b"from inferlap.target.serving import serve\nserve()\n"
_PROBE = (
    "import sys; assert sys.version_info >= (3, 10); import importlib.util as found; "
    "print('usable' if found.find_spec('numpy') else 'no numpy', sys.executable)"
)


def interpreter(visit: Visit) -> str | None:
    """The path of the board's Python, or None if it has none of 3.10 or later. Raises `Unsupported` without numpy."""
    script = '[ -d "$1" ] && set -- "$1/bin/python" "$2"; "$1" -c "$2" 2>/dev/null'
    said = visit.shell.run(script, from_home(visit.spec.python or "python3"), _PROBE)
    if said.startswith("no numpy "):
        raise Unsupported(
            f"Its {said.removeprefix('no numpy ')} has no numpy. Install numpy and a runtime for it, or name another "
            "interpreter with `target.python`."
        )
    return said.removeprefix("usable ") if said.startswith("usable ") else None


class PythonTarget(RemoteTarget):
    """Forwards each call to the `LocalTarget` of a process on the board."""

    def __init__(self, visit: Visit, python: str, packages: Collection[str]) -> None:
        """`packages` are those that hold the backends, loops and passes which will be used."""
        super().__init__(visit)
        self._packages = {"inferlap", "inferlap_backends", *packages}
        self._lacking: dict[object, str | None] = {}
        code = _send_code(visit, python, sorted(self._packages))
        script = 'export XDG_CACHE_HOME="$1" PYTHONPATH="$2${PYTHONPATH:+:$PYTHONPATH}"'
        visit.shell.run(script, visit.storage.folder.parent, code)
        visit.shell.become(python, code).receive(_START_SECS)
        self._connection.keep_alive()

    def own_facts(self, runtimes: Sequence[str]) -> Facts:
        facts: Facts = self._call("facts", runtimes)
        return facts

    def free_memory_bytes(self) -> int:
        return int(self._call("free_memory_bytes"))

    def climate(self, cpus: Sequence[int]) -> Climate:
        climate: Climate = self._call("climate", cpus)
        return climate

    def lacks(self, launch: Launch) -> str | None:
        if (key := (launch.python, launch.preload)) not in self._lacking:
            self._lacking[key] = self._call("lacks", launch)
        return self._lacking[key]

    def warm(self, launches: Sequence[Launch]) -> None:
        self._call("warm", launches)

    def ask(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        answer: Answer = self._call("ask", function, *arguments)
        return answer

    def run(self, request: Round) -> Generator[RoundEvent, None, None]:
        self._connection.send(frames.frame(Call("run", (request,))))
        try:
            while not isinstance(event := self._reply(), Receipt):
                yield event
        except BaseException:
            self._connection.cut()  # The board then ends the round, whose rest nobody would read.
            raise
        yield event

    @contextmanager
    def reserve(self, cpus: Sequence[int], waiting: Callable[[], object]) -> Iterator[None]:
        if isinstance(self._call("reserve", cpus), Waiting):
            waiting()
            self._reply()
        try:
            yield
        finally:
            self._call("release")

    def _call(self, method: str, *arguments: object) -> Any:
        self._connection.send(frames.frame(Call(method, arguments)))
        reply = self._reply()
        return reply.value if isinstance(reply, Returned) else reply

    def _reply(self) -> Any:
        reply = frames.read_reply(self._connection.receive(), self._packages)
        if isinstance(reply, Raised):
            raise Unsupported(reply.fault.error) if reply.fault.status == "unsupported" else reply.fault
        return reply


def _send_code(visit: Visit, python: str, packages: Sequence[str]) -> PurePosixPath:
    """Returns the folder on the board that holds these packages' sources, which Python can run as a program."""
    sources = {"__main__.py": _MAIN}
    for root in (Path(str(import_module(name).__file__)) for name in packages):
        paths = sorted(root.parent.rglob("*")) if root.stem == "__init__" else [root]
        above = root.parents[root.stem == "__init__"]
        sources |= {str(path.relative_to(above)): path.read_bytes() for path in paths if path.suffix in (".py", ".c")}
    hashed = hashlib.sha256(b"\0".join([*map(str.encode, sources), *sources.values()]))
    folder = visit.storage.folder / "code" / hashed.hexdigest()[:24]
    if not visit.shell.run('[ -d "$1" ] && echo there', folder):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for name, content in sources.items():
                archive.writestr(name, content)
        visit.shell.store(folder.with_suffix(".zip"), len(packed.getvalue()), [packed.getvalue()])
        unpack = '"$1" -m zipfile -e "$2.zip" "$2.$$" && mv "$2.$$" "$2"; rm -rf "$2.zip" "$2.$$"; [ -d "$2" ] || exit'
        visit.shell.run(unpack, python, folder)
    return folder
