"""Loads a library for TVM's virtual machine, and puts callbacks around the functions that it calls."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from numpy.typing import NDArray
from tvm import relax

from inferlap.backend import Hooks, Ran, Reading, Setup, Step
from inferlap_backends.tvm.devices import ComputeDevice
from inferlap_backends.tvm.manifest import kind_of

_CARRY_ON, _DONE = int(relax.VMInstrumentReturnKind.NO_OP), int(relax.VMInstrumentReturnKind.SKIP_RUN)


class LoadedLibrary:
    """A compiled library on its device, with TVM's thread pool started."""

    def __init__(self, setup: Setup, place: ComputeDevice, library: Path) -> None:
        self.place = place
        self.threads = place.start_threads(setup.threads)
        self.module = place.load(library)
        self._asked_threads = setup.threads

    def start(self) -> Any:
        """Returns a new virtual machine. One that has been given a callback can never be rid of it."""
        return relax.VirtualMachine(self.module, self.place.device)

    def tensor(self, values: NDArray[Any]) -> Any:
        return tvm.runtime.tensor(values, self.place.device)

    def ran(self, code: str, warnings: Mapping[str, str]) -> Ran:
        place = self.place
        if place.kind == "cpu" and self.threads != self._asked_threads:
            sentence = f"The board's pool has {self.threads} threads. Start its server with a larger TVM_NUM_THREADS."
            warnings = {**warnings, "board_threads": sentence}
        return Ran(
            tvm.__version__,
            f"{place.name}, {code}",
            accelerator=place.kind != "cpu" or place.board is not None,
            remote_host=place.address,
            warnings=warnings,
        )


class VirtualMachineHooks(Hooks):
    """Hooks with a step for each call of a fused function."""

    def __init__(
        self, library: LoadedLibrary, bind: Callable[[Any], Callable[[], object]], known: Sequence[Step] | None
    ) -> None:
        """`bind` gives one inference on a virtual machine. `known` is the calls that the build foresaw, if any."""
        self._library, self._bind = library, bind
        called = self._discover()
        foreseen = known is not None and [step.name for step in known] == [step.name for step in called]
        self.steps = known if known and foreseen else called
        warnings = {}
        if known is not None and not foreseen:
            warnings["unmapped"] = "Values decide what this model runs, so TVM's functions follow its operators' rows."
        if library.place.kind != "cpu":
            warnings["synchronised"] = "The device is awaited around each function, which adds to the operators' times."
        self.warnings = warnings

    def attach(
        self, read: Callable[[], Reading], record: Callable[[int, Reading, Reading], object]
    ) -> Callable[[], object]:
        names = [step.name for step in self.steps]
        known = frozenset(names)
        wait = None if self._library.place.kind == "cpu" else self._library.place.device.sync
        place = 0

        def around(function: Any, name: str, _before: bool, _result: Any, *arguments: Any) -> int:
            nonlocal place
            if name not in known:
                return _CARRY_ON
            # The call is made here, so that converting the callback's arguments is outside the readings.
            if wait:
                wait()
            start = read()
            function(*arguments)
            if wait:
                wait()
            end = read()
            if place < len(names) and names[place] == name:
                record(place, start, end)
            place += 1
            return _DONE

        inference = self._instrumented(around)

        def run() -> object:
            nonlocal place
            place = 0
            return inference()

        return run

    def _discover(self) -> list[Step]:
        steps = []

        def note(_function: Any, name: str, before: bool, result: Any, *arguments: Any) -> int:
            sizes = [_size_bytes(each) for each in arguments if isinstance(each, tvm_ffi.Tensor)]
            # A fused function writes to its last argument, and returns nothing.
            if not before and result is None and sizes and _computes(name):
                steps.append(Step(str(name), kind_of(name), input_bytes=sum(sizes[:-1]), output_bytes=sizes[-1]))
            return _CARRY_ON

        self._instrumented(note)()
        return steps

    def _instrumented(self, callback: Callable[..., int]) -> Callable[[], object]:
        vm = self._library.start()
        vm.set_instrument(callback)
        return self._bind(vm)


def _computes(name: str) -> bool:
    """Whether a function does the model's work. The machine's own only allocate and check, apart from attention."""
    return name.startswith("vm.builtin.attention") or not name.startswith(("vm.builtin.", "shape_func"))


def _size_bytes(tensor: Any) -> int:
    return int(math.prod(tensor.shape) * tvm.DataType(tensor.dtype).itemsize)
