"""A machine that measures. Both executors hand their cohorts to this."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Self

from inferlap.errors import Unsupported
from inferlap.job import COHORT_SIZE, Case, Cohort
from inferlap.worker import fitting, machine, topology
from inferlap.worker.events import Notify
from inferlap.worker.servers import Servers

if TYPE_CHECKING:
    from inferlap.store.encoding import Commit
    from inferlap.worker.prepare import Preparer


class Node:
    """Use it from one thread, and close it: it keeps fork servers between cohorts."""

    def __init__(self, labels: Mapping[str, str] | None = None, name: str | None = None) -> None:
        self.host = machine.describe(labels, name)
        self._cores = topology.usable_cores()
        self._servers = Servers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._servers.close()

    def cannot_run(self, case: Case) -> str | None:
        """What this node lacks, as far as it can tell without loading the runtime."""
        try:
            fitting.fit(case, self._cores)
        except Unsupported as error:
            return str(error)
        return None

    def warm(self, cases: Sequence[Case]) -> None:
        """Has the first cases' runtimes imported while the caller does something else."""
        for case in cases[:COHORT_SIZE]:
            with suppress(Exception):  # `measure` meets the same error, and gives it a row.
                self._servers.for_trials(case, fitting.fit(case, self._cores)[0])

    def measure(self, cohort: Cohort, sweep_id: str, notify: Notify) -> "Commit":
        """All of the cohort's rows. A case's faults become rows too."""
        self.warm(cohort.cases)
        from inferlap.worker.cohort import Measurement  # Arrow loads while the runtimes do.

        return Measurement(cohort, sweep_id, self.host, self._preparer, notify).run()

    @cached_property
    def _preparer(self) -> "Preparer":
        from inferlap.worker.prepare import Preparer

        return Preparer(self.host, self._cores, self._servers)
