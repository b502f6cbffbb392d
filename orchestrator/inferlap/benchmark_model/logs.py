"""Finds the runs in a log of either tool, of any age.

Terminals, logcat, glog and CI systems each put their own prefix on a line, so the tools' phrases are looked for
anywhere in it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from inferlap.benchmark_model import Tool
from inferlap.benchmark_model.flags import FLAG_OF_LABEL
from inferlap.benchmark_model.stats import NUMBER, Stats

MIB = 1 << 20
MULTIPLES = {"": 1, "k": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}

_LONGEST_LINE = 4096
_ESCAPE = re.compile(r"\x00|\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*\x07|\(B)")
_TELLING = re.compile(
    r":\s*\[|count=|%[\s,]|=====|STARTING!|Running bench|timings in|Timings \(|[Dd]elegate|Initialized session|FLOPs"
    r"|\(MB\)|nodes [eo]|node type|[Ff]ailed|Profiling Info|Subgraph \(|acceleration is"
)
"""Every line that is read below holds one of these. Most of a whole logcat does not."""
# logcat's `threadtime` and `brief` formats, and Android Studio's.
_PROCESS = re.compile(r"\s(\d+)[\s-]+\d+[\s/]+(?:[VDIWEF] |tflite |native )|\b[VDIWEF]/\w+\s*\(\s*(\d+)\)")
_PARAMETER = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, FLAG_OF_LABEL))})\s*:\s*\[(.*)\]")
_LOOP = re.compile(r"Running benchmark for (at least|max)?")
_TIMINGS = re.compile(r"[Ii]nference timings in us:(.*)")
_TIMING = re.compile(rf"(?:^\s*|(?:^|,)\s*([A-Za-z][A-Za-z ()]*):\s*)({NUMBER})(?=\s|,|$)")
_TIMING_NAMES = {
    "": "mean",
    "no stats": "mean",
    "Inference": "mean",
    "Inference (avg)": "mean",
    "Warmup": "warmup",
    "Warmup (avg)": "warmup",
    "Init": "init",
    "First inference": "first",
    "with stats": "traced",
}
_INIT = re.compile(rf"Initialized session in ({NUMBER})\s*(m?s)")
_FIGURES = {
    "model_bytes": (re.compile(rf"model file size \(MB\): ({NUMBER})"), 10**6),
    "init_rss_bytes": (re.compile(rf"[Mm]emory footprint[^:]*\(MB\): init=({NUMBER})"), MIB),
    "model_rss_bytes": (re.compile(rf"[Mm]emory footprint[^:]*\(MB\): init=\S+\s+overall=({NUMBER})"), MIB),
    "peak_rss_bytes": (re.compile(rf"peak memory footprint \(MB\) via periodic monitoring: ({NUMBER})"), MIB),
}
_FLOPS = re.compile(r"FLOPs( estimate|/second): (\d{1,4}\.\d\d(?=[kMBT])|\d{1,3}(?![\d.]))([kMBT]?)")
_DELEGATED = re.compile(r"Replacing (\d{1,9}) out of (\d{1,9}) node\(s\) with delegate")
_APPLIED = re.compile(r"[Aa]pplied (\w+) delegate|Created TensorFlow Lite (XNNPACK) delegate")
_UNUSED = re.compile(
    r"Though (\w+) delegate is explicitly applied, the model graph will not be executed"
    r"|\b(\w+) acceleration is unsupported on this platform"
)
_FAILURE = re.compile(r"(?:Benchmarking failed|Failed (?:to|on run)|Timing failed with)\b.*")
_NODE_COUNT = re.compile(r"Number of nodes executed: (\d{1,9})|\b(\d{1,9}) nodes observed")
_SHARES = re.compile(
    rf"[\s,]({NUMBER})[\s,]+(?:{NUMBER}|-?nan)%[\s,]+(?:{NUMBER}|-?nan)%[\s,]+({NUMBER})[\s,]+(\d{{1,9}})[\s,]+(.+)"
)


@dataclass(frozen=True)
class OperatorLine:
    """One operator's row in a tool's table `Run Order`. The tools call an operator a node."""

    name: str
    op_type: str
    first_us: float
    time_us: float
    memory_bytes: int


@dataclass
class LoggedLoop:
    """One loop of inferences in a log, with its statistics line if the log reaches that."""

    traced: bool = False
    stats: Stats | None = None


@dataclass
class LoggedRun:
    """All that a log says about one start of a tool."""

    line: int
    tool: Tool | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    """The printed parameters, by the name of their flag."""
    loops: list[LoggedLoop] = field(default_factory=list)
    timings_us: dict[str, float] = field(default_factory=dict)
    """The times on the closing line: `mean`, and some of `warmup`, `init`, `first` and `traced`."""
    timings_may_be_cut: bool = False
    figures: dict[str, float] = field(default_factory=dict)
    figure_may_be_cut: bool = False
    delegates: list[str] = field(default_factory=list)
    unused_delegate: str | None = None
    failure: str | None = None
    """The first complaint, which the tool may have got over."""
    failed: bool = False
    """The tool's own verdict. Where a measured inference fails, it comes after all the figures."""
    nodes: list[OperatorLine] = field(default_factory=list)
    node_count: int | None = None
    node_sum: Stats | None = None


class _ProcessLogReader:
    """Reads one process's lines, which may hold several runs."""

    def __init__(self) -> None:
        self.runs: list[LoggedRun] = []
        self._open(0)

    def _open(self, number: int) -> None:
        self.run = LoggedRun(number)
        self.runs.append(self.run)
        self._in_run_order = self._in_other_profile = self._has_start_column = False

    def _begin(self, number: int, *, anew: bool) -> LoggedRun:
        if anew:
            self._open(number)
        self.run.line = self.run.line or number
        return self.run

    def read(self, number: int, line: str, *, whole: bool) -> None:
        """Takes in the line of that number. `whole` tells whether its end is in the log."""
        ended = bool(self.run.timings_us)
        begun = ended or bool(self.run.loops) or "init_us" in self.run.figures
        if "STARTING!" in line:
            self._begin(number, anew=True).tool = "tflite"
        elif match := _PARAMETER.search(line):
            flag = FLAG_OF_LABEL[match[1]]
            anew = begun or (flag == "graph" and flag in self.run.parameters)
            self._begin(number, anew=anew).parameters[flag] = match[2]
        elif match := _INIT.search(line):
            self._begin(number, anew=begun).figures["init_us"] = float(match[1]) * (1e3 if match[2] == "ms" else 1e6)
        elif match := _LOOP.search(line):
            tool: Tool = "tensorflow" if match[1] == "max" or "stat logging" in line else "tflite"
            run = self._begin(number, anew=ended or len(self.run.loops) == (2 if tool == "tflite" else 3))
            run.tool = tool
            run.loops.append(LoggedLoop(traced="with detailed" in line))
        elif match := _TIMINGS.search(line):
            self._timings(self._begin(number, anew=ended), match[1], whole=whole)
        elif "Timings (microseconds)" in line or "Memory (bytes)" in line:
            if "Timings" in line and not self._in_other_profile:
                self.run.node_sum = self.run.node_sum or Stats.find(line, whole=whole)
        elif stats := Stats.find(line, whole=whole):
            loops = self._begin(number, anew=ended).loops
            if not loops or loops[-1].stats:
                loops.append(LoggedLoop())
            loops[-1].stats = stats
        elif not self._profile(line):
            self._remark(line, whole=whole)

    @staticmethod
    def _timings(run: LoggedRun, text: str, *, whole: bool) -> None:
        found = [each for each in _TIMING.finditer(text) if (each[1] or "") in _TIMING_NAMES]
        run.timings_us = {_TIMING_NAMES[each[1] or ""]: float(each[2]) for each in found}
        if not whole and found and found[-1].end() == len(text):
            # Only the .tflite tool ends this line with the mean, and the import checks it against the statistics line.
            last = _TIMING_NAMES[found[-1][1] or ""]
            run.timings_may_be_cut = last == "mean" and "init" in run.timings_us
            if not run.timings_may_be_cut:
                del run.timings_us[last]
        if "traced" in run.timings_us or "init" in run.timings_us:
            run.tool = "tensorflow" if "traced" in run.timings_us else "tflite"

    def _profile(self, line: str) -> bool:
        """Reads a line of an operator table, and tells whether it was one.

        Only the main graph's table for the measured runs is kept: not the start-up's, a sub-graph's or a delegate's.
        """
        if "Profiling Info for" in line or "Subgraph (index" in line or "Delegate internal" in line:
            self._in_other_profile = "Regular Benchmark Runs" not in line
        elif "=====" in line:
            self._in_run_order = "Run Order" in line and not self._in_other_profile and not self.run.nodes
        elif "node type" in line:
            self._has_start_column = "start" in line
        elif match := _NODE_COUNT.search(line):
            if not self._in_other_profile and self.run.node_count is None:
                self.run.node_count = int(match[1] or match[2])
        elif self._in_run_order and (node := _node(line, self._has_start_column)):
            self.run.nodes.append(node)
        else:
            return False
        return True

    def _remark(self, line: str, *, whole: bool) -> None:
        run = self.run
        for name, (pattern, unit) in _FIGURES.items():
            if match := pattern.search(line):
                run.figures[name] = round(float(match[1]) * unit)
                run.figure_may_be_cut = not whole and " " not in line[match.end() :]
        if (match := _FLOPS.search(line)) and (whole or match[3]):
            run.figures["flops_per_s" if "/" in match[1] else "flops"] = round(float(match[2]) * MULTIPLES[match[3]])
        elif (match := _DELEGATED.search(line)) and int(match[2]):
            run.figures.setdefault("delegated_share", int(match[1]) / int(match[2]))
        elif match := _UNUSED.search(line):
            run.unused_delegate = match[1] or match[2]
        elif match := _APPLIED.search(line):
            run.delegates.append(match[1] or match[2])
        elif match := _FAILURE.search(line):
            run.failure = run.failure or match[0]
            run.failed |= "Benchmarking failed" in line


def _node(line: str, has_start_column: bool) -> OperatorLine | None:
    if (match := _SHARES.search(line)) is None:
        return None
    before = line[: match.start()].rstrip(", \t").rsplit(maxsplit=1 + has_start_column)
    if len(before) < 2 + has_start_column or not re.fullmatch(NUMBER, before[-1]):
        return None
    op_type = re.split(r"\t|\s{2}|[\]:] ", before[0])[-1].strip(", ")
    average_ms, memory_kb, calls, name = match.groups()
    first_us, time_us = (round(float(ms) * 1000 * int(calls), 3) for ms in (before[-1], average_ms))
    return OperatorLine(name.strip(), op_type, first_us, time_us, round(float(memory_kb) * 1000))


def _lines(text: str) -> Iterator[tuple[int, str, bool]]:
    """Yields each line that may matter: its number, its text, and whether its end is in the log."""
    lines = re.split(r"\r*\n|\r", _ESCAPE.sub("", text).replace("\xa0", " "))
    for number, line in enumerate(lines, 1):
        if _TELLING.search(line):
            yield number, line[:_LONGEST_LINE].rstrip(), number < len(lines)


def runs_in(text: str) -> list[LoggedRun]:
    """Returns a log's runs, in the order of their first lines. In logcat, each process's lines are read apart."""
    processes: dict[str | None, _ProcessLogReader] = {}
    key = None
    for number, line, whole in _lines(text):
        if match := _PROCESS.search(line, 0, 80):
            key = match[1] or match[2]
        if key not in processes:
            processes[key] = _ProcessLogReader()
        processes[key].read(number, line, whole=whole)
    runs = [run for process in processes.values() for run in process.runs]
    real = [run for run in runs if run.loops or run.timings_us or "graph" in run.parameters]
    return sorted(real, key=lambda run: run.line)
