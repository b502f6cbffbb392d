"""Seeded config folders must give inferlap the values that they give `hydra.compose`."""

import json
import random

import pytest
import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from inferlap import ConfigError, plan

GROUPS = {"db": ["engine"], "db/engine": [], "site": [], "job": []}
"""Each group, with the groups that its entries may draw in."""
OPTIONS = ["one", "two"]
HEADERS = [None, None, None, "_global_", "shared", "shared.inner", "_group_"]
ROOTS = ["db", "site", "job", "shared", "copy", "a", "b", "c", "deep", "items", "engine", "moved", "which"]


def value(rng, name):
    """A key refers only to those before it in the alphabet, so that few folders hold a circle."""
    plain = [rng.randrange(100), rng.choice(["x", "y z", "a"]), None]
    earlier = rng.choice("ab"[: "abc".index(name)] or "?")
    root = rng.choice(["db", "site", "shared", "db.engine", "deep"])
    references = [
        f"${{{earlier}}}",
        f"p/${{{earlier}}}-${{items[1]}}",
        f"${{oc.select:.{earlier},none}}",
        f"${{oc.select:{root}.{earlier},${{a}}}}",
        f"${{oc.select:..{earlier},7}}",
        "${deep.${which}}",
        "${oc.decode:${oc.env:INFERLAP_TEST_SET}}",
        f"${{oc.env:INFERLAP_TEST_UNSET,${{{earlier}}}}}",
        "\\${kept}",
    ]
    return rng.choice(plain if name == "a" or rng.random() < 0.4 else references)


def content(rng, depth=0):
    found = {name: value(rng, name) for name in "abc" if rng.random() < 0.7}
    if "a" in found and rng.random() < 0.3:
        found["c"] = rng.choice(["${.a}", ["${..a}", 1]])
    if depth < 2 and rng.random() < 0.5:
        found["deep"] = content(rng, depth + 1)
    return found


def with_self(rng, defaults):
    if defaults and rng.random() < 0.7:
        defaults.insert(rng.randrange(len(defaults) + 1), "_self_")
    return defaults


def make_folder(rng, write):
    """Writes a folder, and returns overrides for it."""
    for group, inner in GROUPS.items():
        for option in OPTIONS:
            defaults = [{each: rng.choice(OPTIONS)} for each in inner]
            defaults += ["common"] if rng.random() < 0.3 else []
            config = {"defaults": with_self(rng, defaults), **content(rng)}
            if group == "job" and rng.random() < 0.5:
                config["defaults"].append({"override /site": rng.choice(OPTIONS)})
            header = "_global_" if group == "job" else None if inner else rng.choice(HEADERS)
            write(f"conf/{group}/{option}.yaml", f"# @package {header}\n" * bool(header) + yaml.safe_dump(config))
        write(f"conf/{group}/common.yaml", yaml.safe_dump(content(rng)))
    defaults = [{"db": rng.choice(OPTIONS)}, {"site": rng.choice(OPTIONS)}, {"optional local": "none"}]
    defaults += [{"db/engine@moved": "one"}] if rng.random() < 0.4 else []
    primary = {"a": 1, "b": "${a}", "which": "a", "items": [1, "two"], "deep": {"a": 5}, "copy": "${deep}"}
    primary |= {"db": content(rng), "model": "mlp", "_all": {root: f"${{oc.select:{root}}}" for root in ROOTS}}
    write("conf/main.yaml", yaml.safe_dump({"defaults": with_self(rng, defaults), **primary}, sort_keys=False))
    pool = ["db=two", "db/engine=one", "+job=one", "++db.a=41", "++shared.deep.c=${a}", "items.1=3", "++deep={b:2}"]
    pool += ["~db.engine", "site=two", "+site@job=two", "++site.new=[1,2]", "a=null"]
    return rng.sample(pool, rng.randrange(5))


def from_hydra(folder, overrides):
    try:
        with initialize_config_dir(str(folder), version_base="1.3"):
            return OmegaConf.to_container(compose("main", overrides)._all, resolve=True)
    except (HydraException, OmegaConfBaseException):
        return None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(4))
def test_a_folder_means_what_it_means_to_hydra(write, tmp_path, monkeypatch, seed):
    monkeypatch.setenv("INFERLAP_TEST_SET", "7")
    compared = 0
    for number in range(10):
        overrides = make_folder(random.Random(f"{seed}.{number}"), write)
        if (expected := from_hydra(tmp_path / "conf", overrides)) is None:
            continue
        try:
            (case,) = plan("-cn", "main", *overrides, "tags.all==${_all}").cases
        except ConfigError as error:
            pytest.fail(f"{number} {overrides}: {error}")
        assert json.loads(case.tags["all"].removeprefix("=")) == expected, (number, overrides)
        compared += 1
    assert compared >= 5
