"""Runs on the laptop of test_native.py. Tells whether ssh://bare gives this machine's outputs for the same inputs."""

import sys
from contextlib import closing
from dataclasses import replace

import numpy as np

import inferlap
from inferlap.job import TargetSpec
from inferlap.node.node import Node
from inferlap.remote.devices import device_at
from inferlap.target.trial.program import Program
from inferlap.target.trial.routine import Routine

SUPPLIED = np.load("-x y.npy")
EXAMPLES = [SUPPLIED[:1], SUPPLIED[2:], SUPPLIED[1:]]


class RunExamples(Program):
    def start(self):
        with closing(self.setup.backend().open(self.setup.backend_setup)) as session:
            for example in EXAMPLES:
                session.feed({"input": example})
                session.run()
                yield dict(session.outputs())

    @staticmethod
    def routine(setup):
        return Routine(examples=[{"input": each} for each in EXAMPLES], reports=lambda done: done.outputs)


def outputs_here(case, setup):
    program = RunExamples(replace(setup, backend_setup=replace(setup.backend_setup, path=case.model.bundle.path)))
    return list(program.start())


def main():
    # These paths are the board's own, so nothing is sent.
    spec = TargetSpec("ssh://bare", library=tuple(sys.argv[1:]))
    cases = inferlap.plan("model=mlp", "backend=litert,onnxruntime").cases
    with Node.on_device(spec, device_at(spec.address), cases) as node:
        for case in cases:
            prepared = node.preparer.prepare(case, node.preparer.floors(), print)
            trial = prepared.run("examples", RunExamples)
            there = [each for each in trial.reports if isinstance(each, dict)]
            assert not trial.fault, trial.fault
            for ours, theirs in zip(outputs_here(case, prepared.setup), there, strict=True):
                assert ours.keys() == theirs.keys()
                for name in ours:
                    np.testing.assert_allclose(theirs[name], ours[name], rtol=1e-5, strict=True)
            print(case.backend, "equal")


if __name__ == "__main__":
    main()
