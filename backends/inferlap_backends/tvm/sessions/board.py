"""Times calls on a board's own clock, so that the network is no part of a result."""

from collections.abc import Callable, Sequence
from typing import Any


def time_on_board(module: Any, function: str, device: Any) -> Callable[..., int]:
    """Returns a function that calls the board's twice and gives the second call's nanoseconds: TVM always warms up."""
    evaluate = module.time_evaluator(function, device, number=1, repeat=1)
    return lambda *arguments: round(evaluate(*arguments).results[0] * 1e9)


class BoardCall:
    """A function of a virtual machine on a board, with its inputs already there."""

    def __init__(self, vm: Any, function: str, arguments: Sequence[Any], device: Any) -> None:
        vm.set_input(function, *arguments)
        self._function = function
        self._timed = time_on_board(vm.module, "invoke_stateful", device)
        self._last_ns = 0

    def run(self) -> None:
        self._last_ns = self._timed(self._function)

    def time_ns(self) -> int:
        return self._last_ns
