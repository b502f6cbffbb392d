"""The TensorFlow backend's timed call against the bare Python calls, on one session, in short alternating turns.

    python benchmarks/tensorflow_call.py [MODEL.pb ...] [--turns N]

The target: inferlap's call takes at most 1.02 times the fastest bare one.
"""

import argparse
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from inferlap.backend import Setup
from inferlap.sweep.finding.models import builtin
from inferlap_backends.tensorflow import FROZEN, TensorFlow

TARGET = 1.02
TURN_NS = 5_000_000
OURS = "inferlap"


def calls_of(path: Path) -> dict[str, Callable[[], object]]:
    """The bare calls use a session of their own, set up as a user's script would."""
    import tensorflow as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    v1, setup = tf.compat.v1, Setup(path, FROZEN.name)
    ours = TensorFlow().open(setup)
    shapes = setup.request.shapes(ours.inputs())
    arrays = {spec.name: np.ones(shapes[spec.name], spec.dtype) for spec in ours.inputs()}
    ours.feed(arrays)
    feeds, fetches = [f"{name}:0" for name in arrays], [f"{name}:0" for name in ours.outputs()]
    values = list(arrays.values())

    graph_def = v1.GraphDef.FromString(path.read_bytes())
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    session = v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        v1.import_graph_def(graph_def, name="")
    by_name = dict(zip(feeds, values, strict=True))
    made = session.make_callable(fetches, feeds)
    from_options = session._make_callable_from_options(CallableOptions(feed=feeds, fetch=fetches))
    function = v1.wrap_function(lambda: v1.import_graph_def(graph_def, name=""), []).prune(feeds, fetches)
    tensors = [tf.constant(each) for each in values]
    return {
        OURS: ours.run,
        "CallableOptions": lambda: from_options(*values),
        "make_callable": lambda: made(*values),
        "Session.run": lambda: session.run(fetches, by_name),
        "ConcreteFunction": lambda: function(*tensors),
    }


def turn_ns(call: Callable[[], object]) -> float:
    """The median of a turn's calls, after as long a time of warming up."""
    for _ in range(2):
        times_ns, end = [], time.perf_counter_ns() + TURN_NS
        while not times_ns or time.perf_counter_ns() < end:
            start = time.perf_counter_ns()
            call()
            times_ns.append(time.perf_counter_ns() - start)
    return statistics.median(times_ns)


def compare(path: Path, turns: int) -> float:
    calls = calls_of(path)
    times_ns: dict[str, list[float]] = {name: [] for name in calls}
    order = random.Random(0)
    for _ in range(turns):
        for name in order.sample(list(calls), len(calls)):
            times_ns[name].append(turn_ns(calls[name]))
    ratios = {name: statistics.median(np.divide(times_ns[OURS], found)) for name, found in times_ns.items()}
    print(f"{path.name}\n  {'call':18}{'median µs':>12}{'inferlap / it':>16}")
    for name, found in times_ns.items():
        print(f"  {name:18}{statistics.median(found) / 1000:12.1f}{ratios[name]:16.3f}")
    return float(max(ratio for name, ratio in ratios.items() if name != OURS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="frozen graphs; by default, the built-in models")
    parser.add_argument("--turns", type=int, default=100)
    args = parser.parse_args()
    # One core and one thread in each pool, as in a trial with threads=1.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(CUDA_VISIBLE_DEVICES="", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    paths = args.models or [builtin(name, FROZEN).bundle.path for name in ("mlp", "mobilenet_v1")]
    worst = max(compare(path, args.turns) for path in paths)
    print(f"Against the fastest bare call: at most {worst:.3f}, with a target of {TARGET}.")
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
