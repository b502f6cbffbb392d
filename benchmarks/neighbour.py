"""A bursty neighbour: half the time it streams memory and multiplies matrices, on a core chosen anew for each burst."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def running() -> Iterator[None]:
    process = subprocess.Popen([sys.executable, __file__], env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})
    try:
        yield
    finally:
        process.kill()
        process.wait()


def main() -> None:
    import numpy as np

    cpus, parent, rng = sorted(os.sched_getaffinity(0)), os.getppid(), random.Random(0)
    stream, matrix = np.ones(8 * 2**20, np.float32), np.ones((256, 256), np.float32)
    while os.getppid() == parent:
        os.sched_setaffinity(0, {rng.choice(cpus)})
        until = time.monotonic() + rng.uniform(0.02, 1.0)
        while time.monotonic() < until:
            stream *= 1.0
            matrix @ matrix
        time.sleep(rng.uniform(0.02, 1.0))


if __name__ == "__main__":
    main()
