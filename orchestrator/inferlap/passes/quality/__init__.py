"""The quality pass: what a case gets wrong on the user's examples, against a reference model and against labels."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from inferlap.backend import Option
from inferlap.job import QUALITY
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.passes import CaseGroup, Findings, Pass

_Size = int | tuple[int, int]
_PerChannel = float | tuple[float, ...]


class QualityPass(Pass):
    """Runs apart from the timing. Its variant is a hash of all that decides the scores, which the planner adds."""

    name = QUALITY
    rank = 30
    options = {  # noqa: RUF012
        "quality": Option(bool, None, "Whether to add the quality pass. Any of its keys, or a budget on it, does too."),
        "quality.data": Option(Path, None, "A folder or glob of examples, or an `.npz`. By default, seeded inputs."),
        "quality.labels": Option(Path, None, "A CSV file with each example's name and label."),
        "quality.classes": Option(Path, None, "A text file with a label's name on each line, in the outputs' order."),
        "quality.reference": Option(str, None, "The model whose outputs count as right. By default, the first."),
        "quality.examples": Option(
            int, None, "The most examples to take, evenly spread. By default all, or 16 seeded."
        ),
        "quality.preprocess.resize": Option(_Size, None, "A picture's shorter side, or its height and width."),
        "quality.preprocess.crop": Option(_Size, None, "The side, or the height and width, to keep of its middle."),
        "quality.preprocess.channels": Option(Literal["rgb", "bgr"], None, "Its order of channels. By default, `rgb`."),
        "quality.preprocess.mean": Option(
            _PerChannel, None, "What is taken from each value: one number, or one a channel."
        ),
        "quality.preprocess.std": Option(
            _PerChannel, None, "What each value is then divided by, given in the same way."
        ),
        "quality.preprocess.function": Option(str, None, "`FILE.py:NAME`, which makes an example's arrays instead."),
    }

    def planned(self, settings: Mapping[str, Any]) -> Sequence[str]:
        is_given = any(settings[name] is not None for name in self.options)
        return [self.name] if is_given and settings[self.name] is not False else []

    def measure(self, group: CaseGroup) -> Iterator[tuple[PreparedCase, Findings]]:
        together: dict[tuple[str, str | None], list[PreparedCase]] = {}
        for each in group.cases:
            if (quality := each.case.quality) and f"{self.name}:{quality.digest}" in each.due:
                # Seeded inputs have the case's own shapes, so only cases with data can share the reference's outputs.
                together.setdefault((quality.digest, None if quality.data else each.case.case_id), []).append(each)
        for cases in together.values():
            from inferlap.passes.quality.running import QualityRun

            yield from QualityRun(cases, group).findings()
