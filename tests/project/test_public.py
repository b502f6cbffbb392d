"""What was released keeps working: the names in surface.txt, and the sample of each results format."""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import inferlap as package
from inferlap import backend, conformance, graph
from inferlap.cli import COMMANDS
from inferlap.cli.completion import flags
from inferlap.comparison import Comparison
from inferlap.store.encoding import schema
from inferlap.store.tables import FORMAT_VERSION, TABLES

ROOT = Path(__file__).parents[2]


def members(value):
    if inspect.isfunction(value):
        return [f"({', '.join(map(parameter, inspect.signature(value).parameters.values()))})"]
    if not inspect.isclass(value):
        return [""]
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    names = {*fields, *vars(value), *inspect.get_annotations(value)}
    return ["", *(f".{name}" for name in sorted(names) if not name.startswith("_"))]


def parameter(each):
    return str(each.replace(annotation=each.empty))


def surface():
    for module in (package, backend, graph):
        for name in module.__all__:
            yield from (f"{module.__name__}.{name}{member}" for member in members(getattr(module, name)))
    yield f"inferlap.conformance.check{members(conformance.check)[0]}"
    yield from (f"compare --json {field.name}" for field in dataclasses.fields(Comparison))
    yield from (f"inferlap {command} {flag}" for command in COMMANDS for flag in flags(command))
    yield from (f"key {key}" for key in json.loads((ROOT / "docs/sweep.schema.json").read_text())["properties"])
    yield from (f"column {table}.{field.name} {field.type}" for table in TABLES for field in schema(table))


def test_the_surface_is_the_listed_one():
    listed, found = set(Path(__file__).with_name("surface.txt").read_text().splitlines()), set(surface())
    assert sorted(listed - found) == [], "released, so it must keep working"
    assert sorted(found - listed) == [], "new: add it to surface.txt if it is meant to last"


def test_a_plan_has_its_documented_attributes():
    plan = package.plan({"name": "p", "matrix": {"model": ["mlp"], "backend": ["litert"]}}, "threads=1,2")
    case = plan.cases[1]
    assert (plan.name, plan.skipped) == ("p", ())
    assert (case.backend, case.device, case.threads, dict(case.axes)) == ("litert", "cpu", 2, {"threads": "2"})
    assert case.case_id != plan.cases[0].case_id and json.loads(case.settings)["threads"] == 2


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_the_sample_of_each_format_opens_whole(version):
    folder = ROOT / "results" / f"format-{version}"
    loaded = package.load(folder)
    assert set(loaded.summary["format_version"].to_pylist()) == {version}
    for name in TABLES.keys() - ({"examples"} if version == 1 else set()):  # Format 2 added that table.
        stored = pq.read_table(folder / f"{name}.parquet")
        assert stored.num_rows and loaded[name].select(stored.column_names).to_pylist() == stored.to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_the_commands_read_the_sample_of_each_format(inferlap, version):
    folder = shutil.copytree(ROOT / "results" / f"format-{version}", inferlap.folder / "sample")
    assert len(inferlap.json("show", folder)) == pq.read_metadata(folder / "summary.parquet").num_rows
    assert "perf::TASK-CLOCK" in inferlap("show", folder, "--ops").stdout
    inferlap("report", folder, "-o", "page.html")
    assert "mlp" in (inferlap.folder / "page.html").read_text()


if __name__ == "__main__":
    print(*surface(), sep="\n")
