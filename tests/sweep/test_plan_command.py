"""`inferlap plan`, and the JSON Schema that comes from the keys' declarations."""

import json
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from inferlap import plan
from inferlap.sweep.schema import json_schema

pytestmark = pytest.mark.usefixtures("write")

DOCS = Path(__file__).parents[2] / "docs"
WORDS = ("model=a.tflite,c.onnx", "backend=litert", "threads=1,all")


def test_the_table_and_the_json_list_cases_and_what_is_skipped(inferlap):
    listed, table = inferlap.json("plan", *WORDS), inferlap("plan", *WORDS).stdout
    assert [(case["model"], case["threads"]) for case in listed["cases"]] == [("a.tflite", 1), ("a.tflite", -1)]
    assert all(case["case_id"] in table for case in listed["cases"])
    assert listed["skipped"][0]["reason"] in table
    assert f"about {listed['expected_secs']:.0f} s" in table


def test_cfg_prints_the_resolved_config(inferlap):
    assert yaml.safe_load(inferlap("plan", "--cfg", "job", *WORDS).stdout)["matrix"]["threads"] == [1, "all"]
    assert json.loads(inferlap("plan", "--cfg", "job", "--json", *WORDS).stdout)["matrix"]["threads"] == [1, "all"]


def test_plain_overrides_load_no_hydra_runtime_or_arrow(inferlap):
    loaded = inferlap("plan", "--json", *WORDS, "protocol=quick", prefix=[sys.executable, "-X", "importtime"]).stderr
    packages = {line.rpartition("|")[2].strip() for line in loaded.splitlines()}
    assert "yaml" in packages
    assert not packages & {
        "hydra",
        "omegaconf",
        "numpy",
        "pyarrow",
        "onnx",
        "ai_edge_litert",
        "huggingface_hub",
        "rich",
    }


@pytest.mark.slow
def test_ten_thousand_cases(inferlap):
    listed = inferlap.json("plan", "model=a.tflite,c.onnx", "threads=range(1,51)", "seed=range(100)")
    assert len({case["case_id"] for case in listed["cases"]}) == 10_000


def test_the_committed_schema_is_current():
    current = json.loads((DOCS / "sweep.schema.json").read_text()) == json.loads(json.dumps(json_schema()))
    assert current, "run `inferlap plan --schema > docs/sweep.schema.json`"


@pytest.mark.parametrize(
    "sweep",
    [
        {"matrix": {"model": ["a.tflite", {"path": "c.onnx", "dims": {"n": 2}, "inputs": {"x": {"shape": [1, 2]}}}]}},
        {"threads": [1, "all"], "cores": [0, "0-1"], "backend": {"xnnpack": [True, False]}, "protocol": "quick"},
        {
            "exclude": [{"threads": [2]}],
            "tags": {"v": 1},
            "budget": {"p99_us": 5},
            "counters": ["basic"],
            "batch": None,
        },
        {"placement": {"each": "host", "labels": {"a": "b"}}, "executor": {"address": "x"}, "env.A": "${threads}"},
    ],
)
def test_the_schema_takes_what_plan_takes_and_writes(sweep):
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.validate(sweep)
    validator.validate(yaml.safe_load(plan(sweep).config))


@pytest.mark.parametrize(
    "sweep",
    [
        {"matrix": {"thread": 1}},
        {"threads": "two"},
        {"protocol": {"round": 3}},
        {"budget": {"p99": 1}},
        {"backend.xnnpack": "maybe"},
        {"model": [{"path": "a.tflite", "inputs": {"x": {"size": [1]}}}]},
    ],
)
def test_the_schema_finds_a_wrong_key_or_value(sweep):
    assert not jsonschema.Draft202012Validator(json_schema()).is_valid(sweep)
