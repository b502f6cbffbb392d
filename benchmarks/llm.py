"""inferlap's tokens per second against llama-bench's best, on the same library and at the same depth.

    python benchmarks/llm.py MODEL.gguf... [--threads 1,2] [--tokens 128] [--secs 8]

`benchmarks/smol.py` makes two models. llama-bench runs before and after inferlap, and must be on the PATH. The exit
status is 1 if a rate differs by more than 5%.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

INFERLAP = Path(sys.executable).with_name("inferlap")
LIMIT = 0.05


def output(*command: object) -> list[dict]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def best_rate(model: str, threads: str, phase: str, tokens: int) -> float:
    work = ("-p", tokens, "-n", 0, "-r", 2) if phase == "prefill" else ("-p", 0, "-n", 1, "-d", tokens, "-r", 30)
    (row,) = output("llama-bench", "-m", model, "-t", threads, "-ngl", 0, *work, "-o", "json")
    return max(row["samples_ts"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--secs", type=float, default=8, help="inferlap's time for each case")
    args = parser.parse_args()
    missed = False
    for model in args.models:
        for threads in args.threads.split(","):
            for phase in ("prefill", "decode"):
                before = best_rate(model, threads, phase, args.tokens)
                words = f"model={model}", f"threads={threads}", f"model.phase={phase}", f"model.tokens={args.tokens}"
                brief = f"protocol.max_secs={args.secs}", "protocol.rounds=3", "profile=false"
                with tempfile.TemporaryDirectory() as out:
                    (row,) = output(INFERLAP, "run", *words, *brief, f"out={out}", "--json")
                after = best_rate(model, threads, phase, args.tokens)
                ratio = row["tokens_per_s"] / max(before, after)
                missed |= abs(ratio - 1) > LIMIT
                print(
                    f"{row['model']} threads={threads} {phase}: inferlap {row['tokens_per_s']:.1f} tokens/s, "
                    f"llama-bench {before:.1f} before and {after:.1f} after; ratio to the better {ratio:.3f}",
                    flush=True,
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
