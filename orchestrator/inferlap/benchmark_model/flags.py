"""Declares the two tools' flags: those that are honoured here, and for each of the others, why it is not."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from inferlap.benchmark_model import Tool
from inferlap.errors import ConfigError, nearest
from inferlap.sweep.checking import units


def boolean(text: str) -> bool:
    """Parses a flag's truth value, as the tools spell it."""
    return {"true": True, "1": True, "false": False, "0": False}[text.lower()]


def seconds(text: str) -> float:
    """Parses a flag's finite number of seconds, which may have a unit, as in `500ms`."""
    if not math.isfinite(value := float(units.convert(text, "_secs"))):
        raise ValueError(text)
    return value


@dataclass(frozen=True)
class Flag:
    """One flag of a tool: how its text is parsed, and its default."""

    parse: Callable[[str], Any]
    default: Any
    label: str | None = None
    """The flag's name where the tool prints its parameters."""
    refusal: str | None = None
    """Why no value but the default can be honoured."""


def _refused(why: str, **defaults: bool | int | float | str) -> dict[str, Flag]:
    parsers: dict[type, Callable[[str], Any]] = {bool: boolean, int: int, float: seconds, str: str}
    return {name: Flag(parsers[type(default)], default, refusal=why) for name, default in defaults.items()}


_BOTH = {
    "graph": Flag(str, "", "Graph"),
    "input_layer": Flag(str, "", "Input layers"),
    "input_layer_shape": Flag(str, "", "Input shapes"),
    "num_threads": Flag(int, -1, "Num threads"),
    "benchmark_name": Flag(str, "", "Benchmark name"),
    **_refused("its test-report files are not written. Add out=DIR for a results folder", output_prefix=""),
}

_TFLITE = {
    "num_runs": Flag(int, 50, "Min num runs"),
    "min_secs": Flag(seconds, 1.0, "Min runs duration (seconds)"),
    "max_secs": Flag(seconds, 150.0, "Max runs duration (seconds)"),
    "run_delay": Flag(seconds, -1.0, "Inter-run delay (seconds)"),
    "warmup_runs": Flag(int, 1, "Min warmup runs"),
    "warmup_min_secs": Flag(seconds, 0.5, "Min warmup runs duration (seconds)"),
    **_BOTH,
    "signature_to_run_for": Flag(str, "", "Signature to run"),
    "input_layer_value_range": Flag(str, "", "Input value ranges"),
    "input_layer_value_files": Flag(str, "", "Input value files"),
    "use_xnnpack": Flag(boolean, None, "Use xnnpack"),
    "use_gpu": Flag(boolean, False, "Use gpu"),
    "gpu_precision_loss_allowed": Flag(boolean, True, "Allow lower precision in gpu"),
    "external_delegate_path": Flag(str, "", "External delegate path"),
    "external_delegate_options": Flag(str, "", "External delegate options"),
    "require_full_delegation": Flag(boolean, False, "Require full delegation"),
    "enable_op_profiling": Flag(boolean, False, "Enable op profiling"),
    "op_profiling_output_mode": Flag(str, "stdout", "Op profiling output mode."),
    "op_profiling_output_file": Flag(str, "", "Op profiling output file."),
    "profiling_output_csv_file": Flag(str, "", "CSV File to export profiling data to"),
    # Every operator is always recorded, which is all that these two are set for.
    "max_profiling_buffer_entries": Flag(int, 1024, "Max initial profiling buffer entries"),
    "allow_dynamic_profiling_buffer_increase": Flag(
        boolean, False, "Allow dynamic increase on profiling buffer entries"
    ),
    "report_peak_memory_footprint": Flag(boolean, False, "Report the peak memory footprint"),
    "verbose": Flag(boolean, False),
    **_refused("runs cannot be paced to a rate. Use --run_delay", run_frequency=-1.0),
    **_refused("the peak is the kernel's own record, not sampled", memory_footprint_check_interval_ms=50),
    **_refused(
        "use `inferlap inspect MODEL` to see a model without running it",
        dry_run=False,
        list_signatures=False,
        print_preinvoke_state=False,
        print_postinvoke_state=False,
        tensor_name_display_length=25,
        tensor_type_display_length=15,
        alloc_type_display_length=18,
    ),
    **_refused(
        "that file is not written. Add out=DIR for a results folder",
        output_filepath="",
        output_proto_filepath="",
        result_file_path="",
        export_model_runtime_info=False,
        model_runtime_info_output_file="",
    ),
    **_refused(
        "LiteRT's Python interpreter has no such setting",
        allow_fp16=False,
        use_caching=False,
        release_dynamic_tensors=False,
        optimize_memory_for_large_tensors=0,
        disable_delegate_clustering=False,
        enable_builtin_cast_constant_cache=False,
        max_delegated_partitions=0,
        min_nodes_per_partition=0,
        first_delegate_node_index=0,
        last_delegate_node_index=2**31 - 1,
        delegate_serialize_dir="",
        delegate_serialize_token="",
        xnnpack_force_fp16=False,
        xnnpack_weight_cache_file_path="",
        stable_delegate_settings_file="",
        stable_abi_delegate_settings_file="",
    ),
    **_refused(
        "--use_gpu runs LiteRT's WebGPU accelerator here, which has no such setting",
        gpu_backend="",
        gpu_wait_type="",
        gpu_experimental_enable_quant=True,
        gpu_inference_for_sustained_speed=False,
        gpu_invoke_loop_times=1,
    ),
    **_refused(
        "that delegate exists only on a phone. Run the original tool there, and read its log with `inferlap import`",
        use_nnapi=False,
        use_legacy_nnapi=False,
        nnapi_accelerator_name="",
        nnapi_execution_preference="",
        nnapi_execution_priority="",
        nnapi_allow_fp16=False,
        nnapi_allow_dynamic_dimensions=False,
        nnapi_use_burst_mode=False,
        nnapi_support_library_path="",
        disable_nnapi_cpu=True,
        use_hexagon=False,
        hexagon_profiling=False,
        hexagon_lib_path="/data/local/tmp",
        use_coreml=False,
        coreml_version=0,
        enable_platform_tracing=False,
    ),
}

_TENSORFLOW = {
    **_BOTH,
    "input_layer_type": Flag(str, "", "Input types"),
    "input_layer_values": Flag(str, ""),
    "output_layer": Flag(str, "", "Output layers"),
    "target_layer": Flag(str, "", "Target layers"),
    "max_num_runs": Flag(int, 1000, "Num runs"),
    "max_time": Flag(seconds, 10.0),
    "inference_delay": Flag(seconds, -1.0, "Inter-inference delay (seconds)"),
    "warmup_runs": Flag(int, 1, "Warmup runs"),
    "show_run_order": Flag(boolean, True),
    "run_order_limit": Flag(int, 0),
    "show_time": Flag(boolean, True),
    "time_limit": Flag(int, 10),
    "show_memory": Flag(boolean, True),
    "memory_limit": Flag(int, 10),
    "show_type": Flag(boolean, True),
    "show_summary": Flag(boolean, True),
    "show_flops": Flag(boolean, False),
    **_refused("use `inferlap inspect MODEL` for each operator's sizes", show_sizes=False),
    **_refused("the traced loop runs in a process of its own. Use --inference_delay", inter_benchmark_delay=-1.0),
    **_refused("a frozen graph is run as it is. Export a SavedModel, whose loader sets up its tables", init_ops=""),
}

FLAGS: Mapping[Tool, Mapping[str, Flag]] = {"tflite": _TFLITE, "tensorflow": _TENSORFLOW}

FLAG_OF_LABEL = {
    **{flag.label: name for flags in FLAGS.values() for name, flag in flags.items() if flag.label},
    # Printed only by the original tools.
    "Use nnapi": "use_nnapi",
    "Use NNAPI": "use_nnapi",
    "Use legacy nnapi": "use_legacy_nnapi",
    "nnapi accelerator name": "nnapi_accelerator_name",
    "NNAPI accelerator name": "nnapi_accelerator_name",
    "Use hexagon": "use_hexagon",
    "Use Hexagon": "use_hexagon",
    "Use CoreML": "use_coreml",
    "Allow fp16": "allow_fp16",
    "GPU backend": "gpu_backend",
    # Printed only by inferlap.
    "Measured by": "measured_by",
    "Measured on device": "device",
}

_COUNTERPARTS = {
    "num_runs": "max_num_runs",
    "max_num_runs": "num_runs",
    "max_secs": "max_time",
    "max_time": "max_secs",
    "run_delay": "inference_delay",
    "inference_delay": "run_delay",
    "show_run_order": "enable_op_profiling",
}
_EXPECTED: dict[Callable[[str], Any], str] = {boolean: "true or false", int: "a whole number", seconds: "a number"}


def values(tool: Tool, given: Mapping[str, str | None]) -> dict[str, Any]:
    """Returns every flag of the tool, from its text or its default. A flag given without `=` has the text None."""
    found = {name: flag.default for name, flag in FLAGS[tool].items()}
    for name, text in given.items():
        if (flag := FLAGS[tool].get(name)) is None:
            raise ConfigError(_unknown(tool, name))
        if text is None and flag.parse is not boolean:
            raise ConfigError(f"--{name} needs a value, as in --{name}=VALUE.")
        try:
            found[name] = True if text is None else flag.parse(text)
        except (KeyError, ValueError):
            raise ConfigError(f"--{name} takes {_EXPECTED[flag.parse]}, not {text!r}.") from None
        if flag.refusal and found[name] != flag.default:
            raise ConfigError(f"--{name} cannot be honoured: {flag.refusal}.")
    return found


def _unknown(tool: Tool, name: str) -> str:
    if name == "out":
        return "--out is not a flag of benchmark_model. inferlap's own settings go without dashes: out=DIR."
    if any(name in flags for flags in FLAGS.values()):
        ours, other = (
            ("a .tflite file", "TensorFlow graphs") if tool == "tflite" else ("a TensorFlow graph", ".tflite files")
        )
        advice = f"Use --{_COUNTERPARTS[name]}." if name in _COUNTERPARTS else "Leave it out."
        return f"--{name} is a flag of the tool for {other}, and --graph is {ours}. {advice}"
    hint = nearest(f"--{name}", [f"--{each}" for each in FLAGS[tool]])
    return f"There is no flag --{name}. {hint if hint.endswith('?') else '--help lists them.'}"
