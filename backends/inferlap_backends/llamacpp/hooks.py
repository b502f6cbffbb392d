"""Puts callbacks around each node that llama.cpp computes.

Its scheduler asks the callback whether it wants to see a node. If so, it computes up to that node and calls again.
"""

import ctypes
import re
from collections.abc import Callable, Iterator
from typing import Any

from inferlap.backend import Hooks, Reading, Step, Unsupported
from inferlap.graph import Graph
from inferlap_backends.llamacpp.internals import EvalCallback, GgmlTensor, LlamaLibrary
from inferlap_backends.llamacpp.ports import EMBEDDING, HEAD

_VIEWS = frozenset({"NONE", "RESHAPE", "VIEW", "PERMUTE", "TRANSPOSE"})
_ATTENTION = (".kq", ".kq_soft_max", ".kqv")


class NodeCallback:
    """The callback of a context. It passes each call to `listener`, and wants no node while there is none."""

    def __init__(self) -> None:
        self.listener: Callable[[int, bool], bool] | None = None
        self._raised: list[BaseException] = []
        self._function = EvalCallback(self._call)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value

    def during(self, run: Callable[[], object], listener: Callable[[int, bool], bool]) -> None:
        self.listener = listener
        try:
            run()
        finally:
            self.listener = None
            if self._raised:
                raise self._raised.pop()

    def _call(self, node: int, is_asking: bool, _data: int) -> bool:
        try:
            return self.listener(node, is_asking) if self.listener else False
        except BaseException as error:  # ctypes would print it and carry on.
            self._raised.append(error)
            self.listener = None
            return False


class GraphHooks(Hooks):
    """Hooks with a step for each node that does work. A prefill in several batches runs each step several times."""

    def __init__(
        self,
        library: LlamaLibrary,
        callback: NodeCallback,
        rewind: Callable[[], object],
        run: Callable[[], object],
        graph: Graph | None,
        on_gpu: bool,
    ) -> None:
        library.check_nodes()
        self._c, self._callback, self._run = library.c, callback, run
        self._operators = {each.name: place for place, each in enumerate(graph.operators if graph else ())}
        self._block = ""
        found: list[Step | None] = []

        def note(node: int, _is_asking: bool) -> bool:
            found.append(self._step(node))
            return False

        rewind()
        callback.during(run, note)
        steps = {(step.name, step.op_type): step for step in found if step}
        places = {key: place for place, key in enumerate(steps)}
        self.steps = list(steps.values())
        self._order = [places[step.name, step.op_type] if step else None for step in found]
        if on_gpu:
            self.warnings = {"synchronised": "The GPU is awaited around each node, which adds to the operators' times."}

    def attach(
        self, read: Callable[[], Reading], record: Callable[[int, Reading, Reading], object]
    ) -> Callable[[], object]:
        order: Iterator[int | None] = iter(())
        place: Any = None
        before: Any = None

        def around(_node: int, is_asking: bool) -> bool:
            nonlocal place, before
            if not is_asking:
                record(place, before, read())
            elif (place := next(order, -1)) is None:
                return False
            elif place < 0:
                raise Unsupported("llama.cpp ran other nodes than in the inference before")
            else:
                before = read()
            return True

        def run() -> None:
            nonlocal order
            order = iter(self._order)
            self._callback.during(self._run, around)

        return run

    def _step(self, address: int) -> Step | None:
        """Describes a node. It stands for the graph's operator whose weights it reads, or for its block's attention."""
        if (op_type := self._c.ggml_op_desc(address).decode()) in _VIEWS:
            return None
        sources = list(filter(None, GgmlTensor.from_address(address).sources))
        name = self._name_in_block(address, op_type)
        operator = next((each for each in map(_name, sources) if each in self._operators), "")
        if operator == EMBEDDING and op_type == "MUL_MAT":
            operator = HEAD
        elif op_type == "FLASH_ATTN_EXT" or name.endswith(_ATTENTION):
            operator = f"{self._block}attention"
        return Step(
            operator if operator.endswith((".weight", ".bias")) else name,
            op_type,
            (self._operators[operator],) if operator in self._operators else (),
            input_bytes=sum(map(self._c.ggml_nbytes, sources)),
            output_bytes=self._c.ggml_nbytes(address),
        )

    def _name_in_block(self, address: int, op_type: str) -> str:
        """Turns `Qcur-3` into `blk.3.Qcur`. A node that has only a number belongs to the block of the one before it."""
        name = _name(address).partition(" (")[0]
        if not name or name.startswith("node_"):
            return self._block + op_type.lower()
        numbered = re.fullmatch(r"(.*)(?:-|_l)(\d+)", name)
        self._block = f"blk.{numbered[2]}." if numbered else ""
        return self._block + (numbered[1] if numbered else name)


def _name(address: int) -> str:
    """Returns a tensor's name. A copy on another device is named like `Vulkan0#output.weight#0`."""
    return str(GgmlTensor.from_address(address).name.decode(errors="replace").split("#")[:2][-1])
