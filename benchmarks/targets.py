"""Latency and wall time on each kind of target against this machine's own, in alternating default runs.

    python benchmarks/targets.py [MODEL.onnx] [--repeats 5] [OVERRIDE ...]

It needs what `lab` and `boards` need. Every target is this machine, with the same onnxruntime: through ssh with Python,
the same with 50 ms added to each round trip, and through adb with the C program. The first run on each sends the files,
and is not counted. The exit status is 1 if a median quotient is beyond its limit.
"""

import argparse
import json
import os
import queue
import socket
import statistics
import sys
import threading
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import boards
import lab

DELAY_SECS = 0.05
LIMITS = {"ssh": (0.03, 1.3), "ssh + 50 ms": (0.03, None), "C program": (0.05, None)}
"""How far the latency's quotient may be from 1, and the most for that of the wall time."""


def delay(receive: Callable[[], bytes], send: Callable[[bytes], object]) -> None:
    """Passes each piece on after half the delay, without holding up those behind it."""
    pieces = queue.SimpleQueue()

    def listen() -> None:
        for piece in iter(receive, b""):
            pieces.put((time.monotonic() + DELAY_SECS / 2, piece))
        pieces.put(None)

    threading.Thread(target=listen, daemon=True).start()
    for due, piece in iter(pieces.get, None):
        time.sleep(max(0, due - time.monotonic()))
        send(piece)
    os._exit(0)


def relay(address: str) -> None:
    """ssh's ProxyCommand for the distant board. Not every kernel can delay packets by itself."""
    board = socket.create_connection((address, 22))
    board.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=delay, args=(lambda: os.read(0, 2**16), board.sendall), daemon=True).start()
    delay(lambda: board.recv(2**16), lambda piece: (sys.stdout.buffer.write(piece), sys.stdout.flush()))


def targets(bench: boards.Workbench) -> dict[str, list[str]]:
    """The words that choose each."""
    bench.board("near", sys.executable)
    far = bench.board("far", sys.executable)
    with bench.config.open("a") as config:
        config.write(f"Host far\n  ProxyCommand {sys.executable} {Path(__file__).resolve()} --relay {far.ip}\n")
    bench.phone("phone")
    library = boards.runtime_library("onnxruntime", "capi/libonnxruntime.so.*")
    return {
        "local": [],
        "ssh": ["target=ssh://near"],
        "ssh + 50 ms": ["target=ssh://far"],
        "C program": ["target=adb://", f"target.library={library}"],
    }


def compare(words: list[str], repeats: int) -> dict[str, list[tuple[float, float]]]:
    """Each target's latency and wall time in every repeat."""
    numbers = count()
    with lab.lab() as machines:

        def measure(*target: str) -> tuple[float, float]:
            began = time.monotonic()
            done = machines.head.run(lab.INFERLAP, "run", *words, *target, f"out=out{next(numbers)}", "--json")
            if done.returncode:
                sys.exit(done.stdout + done.stderr)
            return json.loads(done.stdout)[0]["latency_us"], time.monotonic() - began

        chosen = list(targets(boards.Workbench(machines)).items())
        found = {name: [] for name, _ in chosen}
        for repeat in range(repeats + 1):
            for name, target in chosen[:: -1 if repeat % 2 else 1]:
                found[name].append(measure(*target))
    return {name: runs[1:] for name, runs in found.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="mobilenet_v1")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--relay", help=argparse.SUPPRESS)
    args, overrides = parser.parse_known_args()
    if args.relay:
        relay(args.relay)
    model = Path(args.model).resolve() if Path(args.model).exists() else args.model
    found, missed = compare([f"model={model}", "backend=onnxruntime", *overrides], args.repeats), False
    print(f"{'target':12} {'latency':>11} {'quotient':>8} {'its range':>12} {'wall time':>9} {'quotient':>8}")
    for name, runs in found.items():
        latencies, walls = ([run[k] / own[k] for run, own in zip(runs, found["local"], strict=True)] for k in (0, 1))
        latency_us, wall_secs = map(statistics.median, zip(*runs, strict=True))
        quotient, wall_quotient = statistics.median(latencies), statistics.median(walls)
        tolerance, most = LIMITS.get(name, (0, None))
        beyond = abs(quotient - 1) > tolerance or wall_quotient > (most or wall_quotient)
        missed |= beyond
        print(
            f"{name:12} {latency_us:8.1f} µs {quotient:8.3f} {min(latencies):6.3f}–{max(latencies):.3f} "
            f"{wall_secs:7.1f} s {wall_quotient:8.2f}{'  beyond its limit' * beyond}"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
