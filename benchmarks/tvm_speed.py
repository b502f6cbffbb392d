"""TVM's untuned CPU code against the runtime that the model's format belongs to, timed in pairs.

    python benchmarks/tvm_speed.py MODEL... [OVERRIDE...]

An override, such as `threads=2` or `protocol=quick`, goes to `inferlap run`. The exit status is 1 if TVM takes more
than five times as long on a model, or gives other outputs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

INFERLAP = Path(sys.executable).with_name("inferlap")
LIMIT = 5


def measure(model: str, overrides: list[str]) -> list[dict]:
    reference = "litert" if model.endswith(".tflite") else "onnxruntime"
    with tempfile.TemporaryDirectory() as out:
        words = [f"model={model}", f"backend={reference},tvm", "profile=false", *overrides, f"out={out}"]
        done = subprocess.run([INFERLAP, "run", *words, "--json"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="+", metavar="MODEL")
    words = parser.parse_args().words
    overrides = [word for word in words if "=" in word]
    missed = False
    for model in (word for word in words if word not in overrides):
        rows = {row["case_id"]: row for row in measure(model, overrides)}
        for row in (row for row in rows.values() if row["backend"] == "tvm"):
            baseline = rows[row["baseline_id"]]
            missed |= row["ratio"] > LIMIT or not row["outputs_match"]
            print(
                f"{row['model']}: tvm {row['latency_us']:.1f} µs, "
                f"{baseline['backend']} {baseline['latency_us']:.1f} µs; "
                f"ratio {row['ratio']:.2f} ({row['ratio_low']:.2f} to {row['ratio_high']:.2f}); "
                f"largest output difference {row['output_error']:.2g}"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
