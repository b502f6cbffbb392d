"""A machine that measures. Both executors hand their cohorts to this."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from inferlap import plugins
from inferlap.errors import Unsupported
from inferlap.job import COHORT_SIZE, Case, Cohort
from inferlap.measuring.events import Notify
from inferlap.node import fitting
from inferlap.node.cohort import CohortRun
from inferlap.node.preparing import Preparer
from inferlap.target.base import Target
from inferlap.target.local import LocalTarget

if TYPE_CHECKING:
    from inferlap.store.encoding import Commit


class Node:
    """Measures cohorts on a target, by default this machine. Use it from one thread, and close it."""

    def __init__(
        self, labels: Mapping[str, str] | None = None, name: str | None = None, target: Target | None = None
    ) -> None:
        self._local = LocalTarget()
        self._target = target or self._local
        facts = self._target.facts([each.runtime for each in plugins.backends().values() if each.runtime])
        self.host = replace(
            facts.host, host=name or facts.host.host, labels=json.dumps(dict(labels or {}), sort_keys=True)
        )
        self.facts = replace(facts, host=self.host)
        self.preparer = Preparer(self._target, self.facts, self._local)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._target.close()
        self._local.close()

    def cannot_run(self, case: Case) -> str | None:
        """What the target lacks for the case, as far as it can tell without loading the runtime."""
        try:
            fitting.fit(case, self._target, self.facts.cores)
        except Unsupported as error:
            return str(error)
        except Exception:  # A plugin's descriptor runs here. `measure` meets the same error, and gives it a row.
            return None
        return None

    def warm(self, cases: Sequence[Case]) -> None:
        """Has the first cases' runtimes imported while the caller does something else."""
        launches = []
        for case in cases[:COHORT_SIZE]:
            with suppress(Exception):  # `measure` meets the same error, and gives it a row.
                launches.append(fitting.fit(case, self._target, self.facts.cores)[0])
        self._target.warm(launches)

    def measure(self, cohort: Cohort, sweep_id: str, notify: Notify) -> "Commit":
        """Measures the cohort, and returns all its rows. A case's faults become rows too."""
        self.warm(cohort.cases)
        from inferlap.node.records import Records  # Arrow loads while the runtimes do.

        records = Records(sweep_id, self.host)
        CohortRun(cohort, self._target, self.preparer, records, notify).run()
        return records.commit()
