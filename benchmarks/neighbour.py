"""A neighbour that works half the time, in random bursts, on a core chosen anew for each burst.

The `cpu` kind multiplies small matrices, the `memory` kind streams through 128 MB, and `both` does each in turn.
"""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

KINDS = ("none", "cpu", "memory")


@contextmanager
def running(kind: str = "both") -> Iterator[None]:
    if kind == "none":
        yield
        return
    process = subprocess.Popen([sys.executable, __file__, kind], env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})
    try:
        yield
    finally:
        process.kill()
        process.wait()


def main(kind: str) -> None:
    import numpy as np

    cpus, parent, rng = sorted(os.sched_getaffinity(0)), os.getppid(), random.Random()
    stream, matrix = np.ones(2**25 if kind == "memory" else 2**23, np.float32), np.ones((256, 256), np.float32)
    while os.getppid() == parent:
        os.sched_setaffinity(0, {rng.choice(cpus)})
        until = time.monotonic() + rng.uniform(0.02, 1.0)
        while time.monotonic() < until:
            if kind != "cpu":
                stream *= 1.0
            if kind != "memory":
                matrix @ matrix
        time.sleep(rng.uniform(0.02, 1.0))


if __name__ == "__main__":
    main(sys.argv[1])
