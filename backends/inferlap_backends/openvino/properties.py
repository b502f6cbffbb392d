"""The properties that a case's model is compiled with."""

from typing import Any

from inferlap.backend import Setup


def properties(setup: Setup, device: str) -> dict[str, Any]:
    config: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
    if device == "CPU":
        # inferlap has chosen the cores. OpenVINO would pin threads by itself, and pass over some kinds of core.
        config |= {"INFERENCE_NUM_THREADS": setup.threads, "NUM_STREAMS": "1", "ENABLE_CPU_PINNING": False}
        config |= {"ENABLE_HYPER_THREADING": True, "SCHEDULING_CORE_TYPE": "ANY_CORE"}
    # Where the CPU has bfloat16, OpenVINO would take it unasked, and no longer do other runtimes' work.
    precision = setup.options["precision"] or ("f32" if device == "CPU" else "auto")
    if precision != "auto":
        config["INFERENCE_PRECISION_HINT"] = precision
    given = setup.options["config"]
    return config | {name: value if isinstance(value, bool) else str(value) for name, value in given.items()}
