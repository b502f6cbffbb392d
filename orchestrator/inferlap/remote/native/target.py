"""The target whose rounds the C program runs."""

import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from inferlap import plugins
from inferlap.errors import TargetLost, Unsupported
from inferlap.job import Bundle
from inferlap.remote.base import RemoteTarget, Visit
from inferlap.remote.native import android, build, lines, trials
from inferlap.remote.native.libraries import Libraries, lone_file
from inferlap.remote.native.machine import DeviceMachine
from inferlap.remote.native.values import InputSender
from inferlap.target.base import Answer
from inferlap.target.faults import Fault
from inferlap.target.machine import noise, topology
from inferlap.target.machine.facts import Facts
from inferlap.target.machine.sensors import Climate
from inferlap.target.machine.sysfs import CPUS
from inferlap.target.rounds import Launch, Receipt, Round, RoundEvent, TrialEnded, TurnTaken

_TIDY_UP = f"""
cd "$1" || exit; was_fixed=
for each in *; do
    if [ "$each" = "$2" ] || [ ! -d "/proc/$each" ]; then
        [ -e "$each/fixed" ] && was_fixed=yes; rm -rf "./$each"
    fi
done
for each in */fixed; do [ -e "$each" ] && was_fixed=; done
[ -z "$was_fixed" ] || {android.FIXED_PERFORMANCE} false
"""
"""Each running program has a folder in `$1` that is named by its process id, with a mark if it has fixed the phone's
performance. This removes that of the process `$2`, and those of dead ones. The last mark takes the mode with it.

The program runs it as it ends. So does the next visit, in case the program was killed outright."""


class NativeTarget(RemoteTarget):
    """A phone, or a board without Python. Raises `Unsupported` if the program cannot be built or started there."""

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        shell = visit.shell
        platform = build.platform_of(shell)
        self._program = visit.storage.send(lone_file(build.program(platform)), shell).path
        if complaint := shell.run('chmod 700 "$1" && "$1" 2>&1', self._program):
            raise Unsupported(f"inferlap's C program does not start there: {complaint}. Try another `target.workdir`.")
        self._libraries = Libraries(visit, platform, self._program)
        self._inputs = InputSender(visit.storage)
        self._locks = shell.run(f'echo "${{INFERLAP_LOCK_DIR:-/{CPUS}}}"')
        self._runner = self._serve()
        self._machine = DeviceMachine(self._runner)
        if visit.spec.fixed_performance:
            self._fix_performance()

    def own_facts(self, runtimes: Sequence[str]) -> Facts:
        held = self._libraries.runtimes
        versions = {}
        for name, backend in plugins.backends().items():
            with suppress(Unsupported):
                library = held[trials.runtime_of(type(backend), name, self._libraries).name]
                versions[f"{name} in {PurePosixPath(library.path).name}"] = library.version
        devices = [f"the GPU delegate in {PurePosixPath(held['gpu'].path).name}"] if "gpu" in held else []
        return self._machine.facts(versions, devices)

    def free_memory_bytes(self) -> int:
        return self._machine.free_memory_bytes()

    def climate(self, cpus: Sequence[int]) -> Climate:
        return self._machine.climate(cpus)

    def take(self, bundle: Bundle) -> Bundle:
        return self._inputs.take(bundle)

    def lacks(self, launch: Launch) -> str | None:
        try:
            trials.runtime_of(type(plugins.backend(launch.backend)), launch.backend, self._libraries)
        except Unsupported as error:
            return str(error)
        return None

    def ask(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        known: dict[object, Callable[..., Any]] = {
            topology.memory_levels: self._machine.memory_levels,
            noise.plain_turns: self._plain_turns,
            os.nice: lambda _: self._runner.greeting["nice"][0][0],
        }
        if function not in known:
            raise Unsupported(f"inferlap's C program measures this device, and cannot tell this. {trials.NEEDS_PYTHON}")
        answer: Answer = known[function](*arguments)
        return answer

    def run(self, request: Round) -> Generator[RoundEvent, None, None]:
        able: dict[int, trials.NativeTrial] = {}
        for place, trial in enumerate(request.trials):
            try:
                able[place] = trials.NativeTrial(trial, self._libraries, self._inputs)
            except TargetLost:
                raise
            except Exception as error:  # Inputs are made here, and a user's file may raise anything.
                yield TrialEnded(place, 0, Fault.of(error))
        numbers = {place: number for number, place in enumerate(able)}
        order = [numbers[place] for place in request.order if place in able]
        told, wall_ns = self._round([each.command(self._program) for each in able.values()], order, request.witnessed)
        for place, each in able.items():
            yield from each.events(place, told[numbers[place]])
        yield Receipt(wall_ns)

    @contextmanager
    def reserve(self, cpus: Sequence[int], waiting: Callable[[], object]) -> Iterator[None]:
        folders = [f"{self._locks}/cpu{cpu}" for cpu in sorted(set(cpus))]
        self._runner.script(shlex.join(["mkdir", "-p", *folders]))
        refusals = lines.by_name(self._runner.ask("lock", *folders, waiting=waiting))["unlockable"]
        try:
            if refusals:
                why = f"The cores cannot be locked in {self._locks}: {lines.text(refusals[0][0])}."
                raise Unsupported(f"{why} On the device, set INFERLAP_LOCK_DIR to a folder that you can write.")
            yield
        finally:
            self._runner.ask("unlock")

    def _serve(self) -> lines.Runner:
        """Turns the shell into the program, in a folder of its own. It keeps the shell's process id."""
        shell = self._visit.shell
        hostname, pid = shell.run("uname -n; echo $$").splitlines()  # Boards may share a home folder.
        running = self._visit.storage.folder / "running" / hostname
        tidy_up = f"set -- {shlex.join([str(running), pid])}; {_TIDY_UP}"
        shell.run(f'mkdir -p "$1" && ({tidy_up}); mkdir "$1/$2" && cd "$1/$2" || exit', running, pid)
        return lines.Runner(shell.become(self._program, "serve", tidy_up))

    def _fix_performance(self) -> None:
        printed = self._runner.script(f": >fixed; {android.FIXED_PERFORMANCE} true && echo fixed || rm fixed")
        if printed != "fixed\n":
            why = " ".join(printed.split())[:200]
            raise Unsupported(f"`target.fixed_performance` needs Android 11 or later. The device said: {why}")

    def _round(
        self, commands: Sequence[Sequence[object]], order: Sequence[int], witnessed: bool
    ) -> tuple[dict[int, list[lines.Line]], int]:
        """The lines about each trial, and the round's length."""
        for words in commands:
            self._runner.tell(*words)
        *replies, (_, (wall_ns,)) = self._runner.ask("round", int(witnessed), *order)
        told, number = defaultdict(list), 0
        for name, values in replies:
            if name == "of":
                (number,) = values
            else:
                told[number].append((name, values))
        return told, wall_ns

    def _plain_turns(self, cpu: int) -> list[TurnTaken]:
        """What `noise.plain_turns` gives, from a trial without a model."""
        settings = {"turns": noise.TURNS, "measure_ns": round(noise.TURN_SECS * 1e9), "long_inference_ns": -1}
        command = trials.command(self._program, [cpu], 60, {}, settings.items())
        turns = trials.turns_in(lines.by_name(self._round([command], (), witnessed=True)[0][0]))
        if not turns:
            raise Unsupported(f"The device has taken core {cpu} away.")
        return [replace(turn, value=turn.value.usage.preempted_share) for turn in turns]
