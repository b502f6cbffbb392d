"""Holds the help and the arguments that `run`, `plan` and `compare` share."""

import argparse
import json
import sys

from inferlap.cli import command_parser

_EXAMPLE = "model=a.tflite,b.onnx threads=1,2 protocol=quick out=results/first"
_EPILOG = """\
A sweep is a YAML file, overrides, or both; the overrides win. Commas make an axis:
  inferlap {command} {example}

keys:
  model=FILE|FOLDER|GLOB|hf://OWNER/REPO/FILE|mlp|mobilenet_v1   model.dims.NAME=  model.inputs.NAME.shape=[...]
  backend=auto|NAME   backend.OPTION=   backend.python=   device=cpu|gpu|gpu_hidden|opencl
  threads=N|all   cores=auto|big|little|4-7   batch=N   seed=N   env.NAME=
  protocol=default|quick|sustained|tflite|tensorflow   protocol.rounds=N   protocol.timeout_secs=N
  protocol=throughput|server   protocol.streams=N   protocol.rate_per_s=N
  profile=true|false   counters=SET|EVENT   memory=host|NAME   budget.COLUMN=LIMIT   tags.NAME=
  target=local|ssh://[USER@]HOST[:PORT]|adb://[SERIAL]   target.python=   target.library=   target.name=
  executor=local|ray|slurm   executor.address=   executor.nodes=N   executor.sbatch.OPTION=
  placement.each=host|kind   placement.labels.NAME=
  compare.by=KEY   compare.margin=2%   compare.max_secs=N   name=   out=FOLDER
  tune.objective=COLUMN   budget.at_least.COLUMN=LIMIT
  quality=true   quality.data=FOLDER   quality.labels=CSV   model.phase=prefill|decode   model.tokens=N

A time or a size may have a unit: budget.p99_us=50ms  budget.peak_rss_bytes=200MiB
Hydra's --config-dir FOLDER, --config-name NAME and --multirun work too."""


def sweep_parser(command: str, usage: str, example: str = _EXAMPLE) -> argparse.ArgumentParser:
    """Returns the parser of a command that takes a sweep. Call its `parse_known_args`: the words left are the sweep."""
    parser = command_parser(command)
    parser.usage = f"%(prog)s [SWEEP.yaml] [KEY=VALUE ...] {usage}"
    parser.epilog = _EPILOG.format(command=command, example=example)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--cfg", choices=["job", "all"], help="print the resolved config, and do nothing else")
    return parser


def print_config(config: str, as_json: bool) -> None:
    """Prints the resolved config for `--cfg`, as YAML or as JSON."""
    import yaml

    sys.stdout.write(f"{json.dumps(yaml.safe_load(config))}\n" if as_json else config)
