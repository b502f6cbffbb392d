"""The `ray` executor and its nodes. Ray reads its settings on import, so nothing here imports it early."""

from collections.abc import Iterator
from contextlib import contextmanager

from inferlap.executors.base import Executor
from inferlap.executors.ray.session import session
from inferlap.job import Plan


@contextmanager
def connect(plan: Plan) -> Iterator[Executor]:
    """Starts or joins Ray for the length of a sweep, and yields its executor."""
    with session(plan.executor.address) as remote:
        from inferlap.executors.ray.cluster import RayExecutor

        with RayExecutor(plan, ships=remote) as cluster:
            yield cluster
