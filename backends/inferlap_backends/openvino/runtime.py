"""Imports OpenVINO with its telemetry off. Every other module takes it from here, since the import itself reports."""

import os
import sys

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
# A board may have a sender from before that variable. Where the sender does not import, OpenVINO uses a stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

__all__ = ["ov"]
