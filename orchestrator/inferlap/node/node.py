"""A machine that measures. Both executors hand their cohorts to this."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from inferlap import plugins
from inferlap.job import COHORT_SIZE, Case, Cohort, Cooling, TargetSpec
from inferlap.measuring.events import Notify
from inferlap.node import fitting
from inferlap.node.cohort import CohortRun
from inferlap.node.preparing import Preparer
from inferlap.target.base import Target
from inferlap.target.local import LocalTarget

if TYPE_CHECKING:
    from inferlap.remote.devices import Device
    from inferlap.store.encoding import Commit


class Node:
    """Measures cohorts on a target, by default this machine. Use it from one thread, and close it."""

    def __init__(
        self,
        labels: Mapping[str, str] | None = None,
        name: str | None = None,
        target: Target | None = None,
        cooling: Cooling | None = None,
    ) -> None:
        self._cooling = cooling or Cooling()
        self._local = LocalTarget()
        self.target = target or self._local
        facts = self.target.facts([each.runtime for each in plugins.backends().values() if each.runtime])
        self.host = replace(
            facts.host, host=name or facts.host.host, labels=json.dumps(dict(labels or {}), sort_keys=True)
        )
        self.facts = replace(facts, host=self.host)
        self.preparer = Preparer(self.target, self.facts, self._local)

    @classmethod
    def on_device(
        cls, spec: TargetSpec, device: "Device", cases: Sequence[Case], labels: Mapping[str, str] | None = None
    ) -> Self:
        """A node that measures such cases on a board or a phone. Raises `TargetLost` or `Unsupported`."""
        from inferlap.remote.opening import open_target

        kinds = {(case.backend, case.protocol.loop, case.passes): case for case in cases}.values()
        target = open_target(spec, device, {name for case in kinds for name in fitting.packages(case)})
        try:
            return cls(labels, target=target, cooling=spec.cooling)
        except BaseException:
            target.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.target.close()
        self._local.close()

    def cannot_run(self, case: Case) -> str | None:
        """What the target lacks for the case, as far as it can tell without loading the runtime."""
        with suppress(Exception):  # A plugin's descriptor runs here. `measure` meets the same error.
            return fitting.why_not(self._as_run(case), self.target, self.facts.cores)
        return None

    def warm(self, cases: Sequence[Case]) -> None:
        """Has the first cases' runtimes imported while the caller does something else."""
        launches = []
        for case in cases[:COHORT_SIZE]:
            with suppress(Exception):  # `measure` meets the same error, and gives it a row.
                launches.append(fitting.fit(self._as_run(case), self.target, self.facts.cores)[0])
        self.preparer.warm(launches)

    def measure(self, cohort: Cohort, sweep_id: str, notify: Notify) -> "Commit":
        """Measures the cohort, and returns all its rows. A case's faults become rows too."""
        self.warm(cohort.cases)
        from inferlap.node.records import Records  # Arrow loads while the runtimes do.

        records = Records(sweep_id, self.host)
        CohortRun(cohort, self.target, self._cooling, self.preparer, records, notify).run()
        return records.commit()

    def _as_run(self, case: Case) -> Case:
        return fitting.as_run(case, self.target, self.facts.cores)
