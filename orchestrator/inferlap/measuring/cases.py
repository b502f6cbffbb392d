"""A case that is ready to be measured on a target. Every pass starts its trials from one."""

from dataclasses import dataclass, field

from inferlap.graph import Graph
from inferlap.job import Bundle, Case
from inferlap.measuring.trials import TrialRecord, run_round
from inferlap.measuring.witness import Witness
from inferlap.store.tables import HostRow
from inferlap.target.base import Target
from inferlap.target.rounds import Launch, Round, TrialRequest
from inferlap.target.trial.program import Program, TrialSetup


@dataclass(eq=False)
class PreparedCase:
    """A case with its cores, its graph and its build, and the trials that it has had so far."""

    case: Case
    target: Target
    host: HostRow
    launch: Launch
    setup: TrialSetup
    files: tuple[Bundle, ...]
    """The model and the input files, at their paths on the target."""
    witness: Witness
    graph: Graph | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    due: list[str] = field(default_factory=list)
    """Those of `case.passes` that the results folder still lacks."""
    trials: list[TrialRecord] = field(default_factory=list)
    """Each gets a row in the `trials` table."""

    def request(self, program: type[Program], *arguments: object) -> TrialRequest:
        """A trial of this case that runs `program(setup, *arguments)`."""
        protocol = self.case.protocol
        # The pauses between runs are no running time.
        timeout_secs = protocol.timeout_secs + protocol.run_delay_secs * protocol.max_samples
        return TrialRequest(self.launch, self.setup, program, arguments, self.files, timeout_secs)

    def run(self, kind: str, program: type[Program], *arguments: object, variant: str | None = None) -> TrialRecord:
        """Runs one such trial by itself, for the pass named `kind`. The caller looks at the record's `fault`."""
        earlier = sum((each.kind, each.variant) == (kind, variant) for each in self.trials)
        self.trials.append(record := TrialRecord(kind, earlier, variant))
        run_round(self.target, Round((self.request(program, *arguments),)), [record])
        for turn in record.turns:
            self.witness.observe(turn)
        return record
