"""`inferlap trace` times the OpenCL kernels of an unchanged program."""

import argparse
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from inferlap.cli import FAILED, OK, command_parser
from inferlap.report.text import plain


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = command_parser("trace")
    parser.usage = "%(prog)s [--json] [out=DIR] (-- PROGRAM [ARGUMENTS] | --from FILE)"
    parser.add_argument("words", nargs="*", metavar="out=DIR", help="also store the kernels in a results folder")
    parser.add_argument("--from", dest="file", type=Path, metavar="FILE", help="read what the layer wrote elsewhere")
    parser.add_argument("--json", action="store_true", help="print each launch; the program's output goes to stderr")
    split = argv.index("--") if "--" in argv else len(argv)
    args, unknown = parser.parse_known_intermixed_args(argv[:split])
    args.program, args.out = list(argv[split + 1 :]), None
    for word in (*args.words, *unknown):
        key, _, args.out = word.partition("=")
        if key != "out" or not args.out:
            parser.error(f"{word} is not understood. The program comes after --, as in: inferlap trace -- ./app")
    if bool(args.program) == bool(args.file):
        parser.error("give either -- PROGRAM or --from FILE")
    return args


def main(argv: Sequence[str]) -> int:
    args = _parse(argv)

    from inferlap.tracing.output import print_recording
    from inferlap.tracing.recording import from_file, from_program
    from inferlap.tracing.rows import stored_rows

    with ExitStack() as stack:
        if args.out:
            from inferlap.store.encoding import encode
            from inferlap.store.writing import Writer

            # Opened first, so that a folder that cannot be written costs no run.
            command = shlex.join(["inferlap", "trace", *argv])
            writer = stack.enter_context(Writer(args.out, f"# {plain(command)}\n"))
        recording = from_file(args.file) if args.file else from_program(args.program, args.json)
        if args.out:
            writer.commit(encode(stored_rows(recording, writer.sweep_id)))
    print_recording(recording, args.json)
    return recording.exit_status or (FAILED if recording.why_untimed else OK)
