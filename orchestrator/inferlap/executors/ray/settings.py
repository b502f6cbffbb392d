"""The variables that make Ray fit for measuring. Those in lower case are Ray's internal config, which it may rename."""

import os
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

USER_HOME = "INFERLAP_USER_HOME"
"""Holds the real home folder while Ray has one of its own."""

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With the statistics off, a head still posts once to Ray's server to say so. Without a URL, that fails unsent.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Under `uv run`, Ray would upload the working folder and rebuild the environment on each node.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}

NO_ROUTE_LOOKUP = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Where it is given no address, Ray then takes loopback, and does not look for a route to a public DNS server."""

WORKER = {
    # Ray's workers run at nice 15, and a trial would inherit that.
    "RAY_worker_niceness": "0",
    # Ray hides the GPUs from an actor that reserved none.
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
}

_IDLE = {
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_debug_dump_period_milliseconds": "0",
    "RAY_raylet_report_resources_period_milliseconds": "2000",
    "RAY_raylet_check_gc_period_milliseconds": "5000",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "10000",
    "RAY_object_manager_timer_freq_ms": "1000",
    "RAY_kill_idle_workers_interval_ms": "5000",
    "RAY_local_fs_monitor_interval_ms": "5000",
    "RAY_memory_monitor_refresh_ms": "1000",
    "RAY_get_check_signal_interval_milliseconds": "1000",
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",
}

# This server asks for no token and has no switch. Ray goes on without it when it cannot have its port.
_NO_METRICS_SERVER = {"DASHBOARD_METRIC_PORT": "-1"}

NODE = {**PRIVATE, **WORKER, **_IDLE, **_NO_METRICS_SERVER}
"""For each node that inferlap starts."""

OBJECT_STORE_BYTES = 256 << 20
"""Only pieces of models and a cohort's tables pass through it. Ray's default is 30% of the memory."""


def own_home(folder: Path) -> dict[str, str]:
    """Prepares a home folder for Ray, and returns the variables that select it.

    Even with usage statistics off, a head asks the cloud metadata addresses unless this file is in its home.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {"HOME": str(folder), USER_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def exported(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
