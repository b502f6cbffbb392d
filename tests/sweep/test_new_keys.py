"""A root key that 0.2.0 did not have is inferlap's only where its value has inferlap's form."""

import json
import subprocess
import sys

import pytest
import yaml

from inferlap import ConfigError, plan

pytestmark = pytest.mark.usefixtures("write")


def targets(*words):
    planned = plan("model=a.tflite", *words)
    assert plan(yaml.safe_load(planned.config)).targets == planned.targets
    return [(each.address, each.host, each.python) for each in planned.targets if each.is_remote]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["target=local"], []),
        (["target=ssh://a,local,ssh://a/"], [("ssh://a", "a", None)]),
        (
            [{"target": ["ssh://a", {"address": "ssh://b", "name": "n"}]}],
            [("ssh://a", "a", None), ("ssh://b", "n", None)],
        ),
        (["target=pi,ssh://b"], [("ssh://kitchen", "pi", "venv"), ("ssh://b", "b", None)]),
        (["target=pi,ssh://b", "target.python=p"], [("ssh://kitchen", "pi", "p"), ("ssh://b", "b", "p")]),
        ([{"defaults": [{"target": "pi"}]}], [("ssh://kitchen", "pi", "venv")]),
        ([{"target": {"python": "p"}}, "target=ssh://a"], [("ssh://a", "a", "p")]),
        ([{"target": {"address": "ssh://a", "name": "n"}}, "target=ssh://b"], [("ssh://b", "b", None)]),
        ([{"target": {"address": "ssh://a", "name": "n"}}, "target.python=p"], [("ssh://a", "n", "p")]),
        ([{"target": "ssh://${board}", "board": "a"}], [("ssh://a", "a", None)]),
    ],
)
def test_the_forms_of_a_target(write, words, expected):
    write("conf/target/pi.yaml", "address: ssh://kitchen\nname: pi\npython: venv\n")
    assert targets(*words) == expected


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("target=pi4", "Give local, ssh://"),
        ("target=ssh://a target.pyton=p", "Did you mean python?"),
        ("target=ssh://a,ssh://b target.name=n", "would both be the host n"),
        ("target.python=p", "Add target=ssh://HOST"),
    ],
)
def test_a_wrong_target(words, said):
    with pytest.raises(ConfigError, match=said):
        plan(*words.split())


@pytest.mark.parametrize(
    ("own", "reference"),
    [("pi4", "${target}"), ({"name": "pi4", "cores": 4}, "${target.name}"), (["pi4"], "${target[0]}")],
)
def test_a_target_in_another_form_stays_the_users(own, reference):
    planned = plan({"model": "a.tflite", "target": own, "tags": {"board": reference}})
    assert (planned.cases[0].tags, planned.targets[0].is_remote) == ({"board": "pi4"}, False)


def test_a_config_group_named_target_stays_the_users(write):
    write("conf/target/pi4.yaml", "# @package _global_\nthreads: 4\n")
    assert plan("model=a.tflite", "+target=pi4").cases[0].threads == 4


PLANNER = """
import json, sys, yaml
from pathlib import Path
from inferlap import ConfigError, plugins
from inferlap.backend import Option

plugins.passes()["ops"].options.update({
    "grade": Option(bool, False, ""), "grade.data": Option(Path, None, ""), "grade.scale.mean": Option(float, 0.0, "")
})
from inferlap import plan

def outcome(words):
    try:
        planned = plan("model=a.tflite", *words)
    except ConfigError as error:
        return str(error)
    (case,) = planned.cases
    assert plan(yaml.safe_load(planned.config)).cases[0].pass_settings == case.pass_settings
    return {name: value for name, value in {**case.pass_settings, **case.tags}.items() if value and name[0] in "gt"}

print(json.dumps([outcome(words) for words in json.loads(sys.argv[1])], default=str))
"""


@pytest.mark.slow
def test_a_pass_with_nested_keys_claims_its_root(write, tmp_path):
    write("sub/s.yaml", "grade: {data: photos, scale: {mean: 2}}")
    write("mine/grade/full.yaml", "data: all")
    photos = {"grade.data": str(tmp_path / "sub/photos")}
    expected = [
        (["sub/s.yaml", "grade.scale.mean=3"], {**photos, "grade.scale.mean": 3}),
        (["sub/s.yaml", "~grade"], {}),
        (["-cd", "mine", "+grade=full"], {"grade.data": str(tmp_path / "mine/grade/all")}),
        ([{"grade": {}}], {"grade": True}),
        ([{"grade": True}], {"grade": True}),
        ([{"grade": "high"}, "tags.t=${grade}"], {"t": "high"}),
        ([{"grade": 1}, "tags.t=${grade}"], {"t": "1"}),
        ([{"grade": {"level": 3, "data": "x"}}, "tags.t=${grade.level}"], {"t": "3"}),
        (["model={path:a.tflite,grade:{data:sub/photos}}"], photos),
        (["grade.dta=x"], "the command line: there is no key grade.dta. Did you mean grade.data?"),
        (["grade.scale.men=1"], "the command line: there is no key grade.scale.men. Did you mean grade.scale.mean?"),
    ]
    words = json.dumps([words for words, _ in expected])
    found = subprocess.run([sys.executable, "-c", PLANNER, words], stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(found) == [outcome for _, outcome in expected]


def test_a_lower_limit_reaches_the_case_and_the_resolved_config():
    planned = plan({"model": "a.tflite", "budget": {"p99_us": "50ms", "at_least": {"flops_per_s": "2G/s"}}})
    assert planned.cases[0].budget == {"p99_us": 50_000, "at_least.flops_per_s": 2e9}
    assert plan(yaml.safe_load(planned.config)).cases[0].budget == planned.cases[0].budget
    with pytest.raises(ConfigError, match=r"Did you mean budget\.at_least\.flops_per_s"):
        plan("budget.at_least.flop_per_s=1")
