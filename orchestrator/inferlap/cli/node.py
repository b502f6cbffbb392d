"""`inferlap node` starts a Ray head or worker that is fit for measuring."""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from inferlap.cli import OK, command_parser

_RAY_PORT = 6379
_LABEL_PART = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"


def _label(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(f"({_LABEL_PART})=({_LABEL_PART})", text)):
        raise argparse.ArgumentTypeError(f"{text} is not KEY=VALUE, each of up to 63 letters, digits and inner _ . -")
    return match[1], match[2]


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = command_parser("node")
    parser.epilog = "It runs until Ctrl-C or SIGTERM, and then ends what it started, and nothing else."
    role = parser.add_mutually_exclusive_group(required=True)
    role.add_argument("--head", action="store_true", help="start a new cluster")
    role.add_argument("--address", metavar="HOST:PORT", help="join that head; needs its token in RAY_AUTH_TOKEN_PATH")
    parser.add_argument("--name", help="the host's name in the results; by default the machine's")
    parser.add_argument(
        "--label", type=_label, action="append", default=[], metavar="KEY=VALUE", help="for placement; may be repeated"
    )
    parser.add_argument("--ip", help="the address at which other nodes reach this one")
    parser.add_argument("--no-measure", action="store_true", help="take no cohorts; for a node that runs the sweep")
    parser.add_argument("--port", type=int, help=f"the head's port; by default {_RAY_PORT}")
    parser.add_argument("--dashboard", action="store_true", help="have the head take `ray job submit`, on loopback")
    args = parser.parse_args(argv)
    if not args.head and (args.port is not None or args.dashboard):
        parser.error("--port and --dashboard go with --head")
    return args


def main(argv: Sequence[str]) -> int:
    args = _parse(argv)

    from inferlap.executors.ray.serving import RayNodeOptions, serve_head, serve_worker

    options = RayNodeOptions(args.name, dict(args.label), args.ip, measures=not args.no_measure)
    say = partial(print, flush=True)
    # Being told to stop is this command's normal end.
    with suppress(KeyboardInterrupt):
        if args.head:
            serve_head(options, args.port or _RAY_PORT, args.dashboard, say)
        else:
            serve_worker(options, args.address, say)
    return OK
