"""`inferlap import` reads logs of the benchmark_model tools into a results folder."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from inferlap.benchmark_model.logs import MIB, LoggedRun, runs_in
from inferlap.cli import FAILED, OK, command_parser
from inferlap.errors import ConfigError, nearest

LIMIT_BYTES = 64 * MIB
UNKNOWN_HOST = "unknown"
_KEYS = ("out", "host", "model", "tags.NAME")


@dataclass
class ImportArguments:
    """The command's words, sorted into logs, settings such as `out`, and tags."""

    logs: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)


def main(argv: Sequence[str]) -> int:
    parser = command_parser("import")
    parser.add_argument(
        "words", nargs="+", metavar="LOG", help="a log of either tool, or a folder; - is standard input"
    )
    parser.usage = "%(prog)s LOG... [out=DIR] [host=NAME] [model=NAME] [tags.NAME=VALUE]..."
    parser.epilog = f"A log may hold several runs, and up to {LIMIT_BYTES // MIB} MiB."
    arguments = _arguments(parser.parse_args(argv).words)
    return _store(arguments, [_runs(log) for log in dict.fromkeys(arguments.logs)])


def _arguments(words: Sequence[str]) -> ImportArguments:
    arguments = ImportArguments()
    for word in words:
        key, equals, value = word.lstrip("+").partition("=")
        if not equals or "/" in key or (key not in _KEYS and Path(word).exists()):
            arguments.logs += _logs(word)
        elif not value:
            raise ConfigError(f"{key}= needs a value.")
        elif key.startswith("tags."):
            arguments.tags[key.removeprefix("tags.")] = value
        elif key == "tags":
            arguments.tags |= _tags(value)
        elif key in ("host", "model") and not value.isprintable():
            raise ConfigError(f"{key}= takes a name in printable UTF-8, not {value!a}.")
        elif key in _KEYS:
            arguments.settings[key] = value
        else:
            raise ConfigError(f"{word} is neither a log nor a setting of this command. {nearest(key, _KEYS)}")
    if not arguments.logs:
        raise ConfigError("Name at least one log, as in: inferlap import phone.log host=pixel")
    return arguments


def _logs(word: str) -> list[str]:
    path = os.path.expanduser(word)  # noqa: PTH111 (Path's raises for an unknown user)
    if word == "-" or not Path(path).is_dir():
        return [path]
    if not (logs := sorted(map(str, Path(path).glob("*.[lL][oO][gG]")))):
        raise ConfigError(f"The folder {word} holds no .log file. Name the logs themselves.")
    return logs


def _tags(text: str) -> dict[str, str]:
    """Parses `{a: 1, b: 2}`, which is how a sweep's override spells a mapping."""
    pairs = [item.partition(":") for item in text.strip("{} ").split(",")]
    if not all(name.strip() and colon for name, colon, _ in pairs):
        raise ConfigError(f"tags={text} is not a mapping. Give each as tags.NAME=VALUE.")
    return {name.strip(): value.strip(" '\"") for name, _, value in pairs}


def _runs(log: str) -> list[LoggedRun]:
    try:
        with sys.stdin.buffer if log == "-" else Path(log).open("rb") as file:
            data = file.read(LIMIT_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the log {log}: {error.strerror}.") from None
    if len(data) > LIMIT_BYTES:
        raise ConfigError(
            f"{log} is over {LIMIT_BYTES // MIB} MiB. Split it, or keep the tool's lines: grep tflite LOG"
        )
    if not (runs := runs_in(data.decode(json.detect_encoding(data), errors="replace"))):
        raise ConfigError(
            f"{log} holds no run of benchmark_model: no line such as `Inference timings in us`. "
            "The original tools print to standard error, so save their output with 2>&1."
        )
    return runs


def _store(arguments: ImportArguments, logs: Sequence[Sequence[LoggedRun]]) -> int:
    import yaml

    from inferlap.benchmark_model import imported
    from inferlap.report.reading.cases import read_cases
    from inferlap.report.tables.results import summary_tables
    from inferlap.report.terminal import print_tables
    from inferlap.store.encoding import encode
    from inferlap.store.folder import CONFIG, local_path, new_folder
    from inferlap.store.reading import load
    from inferlap.store.tables import HostRow, SummaryRow
    from inferlap.store.writing import Writer

    labels = imported.GivenLabels(
        arguments.settings.get("host", UNKNOWN_HOST), arguments.settings.get("model"), arguments.tags
    )
    names = imported.model_names(logs)
    if labels.model and len(names) > 1 and None not in names:
        print(f"The logs name {len(names)} models, so each keeps its own name, not {labels.model}.", file=sys.stderr)
    folder = local_path(arguments.settings["out"]) if "out" in arguments.settings else new_folder("imported")
    # A measured sweep's config stays, so that it can still be resumed from it.
    if (folder / CONFIG).is_file():
        config = (folder / CONFIG).read_bytes().decode(errors="replace")
    else:
        config = yaml.safe_dump({"imported": arguments.logs, "tags": arguments.tags})
    with Writer(folder, config) as writer:
        rows = list(imported.rows(logs, labels, writer.sweep_id))
        if labels.host not in load(folder).hosts["host"].to_pylist():
            rows.append(HostRow(sweep_id=writer.sweep_id, host=labels.host))
        writer.commit(encode(rows))
    results = load(folder)
    print_tables(summary_tables(results, read_cases(results)))
    statuses = [row.status for row in rows if isinstance(row, SummaryRow)]
    print(f"Imported {len(statuses)} run{'s' * (len(statuses) != 1)} into {folder}", file=sys.stderr)
    return FAILED if "failed" in statuses else OK
