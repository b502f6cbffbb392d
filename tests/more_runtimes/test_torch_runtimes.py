"""PyTorch and ExecuTorch, on one small network. They share a file because exporting it takes long."""

from itertools import count

import numpy as np
import pytest

from inferlap import conformance
from inferlap.backend import ModelError, Unsupported
from inferlap.graph import InputRequest
from support import need_backend, warning

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """The folder of its files, and the network as a function of arrays. XNNPACK takes all but its normalisation."""
    need_backend("executorch")
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge, to_edge_transform_and_lower
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(True), nn.Flatten(), nn.Linear(144, 5)).eval()
    folder, example = tmp_path_factory.mktemp("network"), (torch.zeros(2, 3, 8, 8),)
    fixed = torch.export.export(model, example)
    free = torch.export.export(model, example, dynamic_shapes=({0: torch.export.Dim("batch", max=8)},))
    torch.export.save(fixed, folder / "net.pt2")
    torch.export.save(free, folder / "free.pt2")
    lowered = to_edge_transform_and_lower(fixed, partitioner=[XnnpackPartitioner()])
    (folder / "net.pte").write_bytes(lowered.to_executorch().buffer)
    (folder / "free.pte").write_bytes(to_edge(free).to_executorch().buffer)
    return folder, lambda array: model(torch.from_numpy(array)).detach().numpy()


@pytest.fixture(scope="module")
def swept(module_inferlap, traced, network):
    models = f"model={network[0]}/net.pt2,{network[0]}/net.pte", "model.name=net"
    return traced(module_inferlap.sweep, *models, "backend=pytorch,executorch", "profile=true", "counters=software")


@pytest.fixture
def run(opened, network):
    sessions = []

    def open_file(name, **request):
        path = network[0] / name
        sessions.append(opened("pytorch" if path.suffix == ".pt2" else "executorch", path, InputRequest(**request)))
        return sessions[-1]

    yield open_file
    for session, _, _ in reversed(sessions):
        session.close()


def test_the_two_agree_and_contact_nothing(swept):
    eager, exported = swept[0]["summary"]
    assert (eager["status"], exported["status"], exported["outputs_match"]) == ("ok", "ok", True)
    assert (exported["ran_on"], exported["partitions"]) == ("XnnpackBackend and CPU kernels", 2)
    assert not warning(exported, "delegation")
    assert swept[1] == []


def test_operators_have_times_and_on_pytorch_macs_and_counters(swept):
    results = swept[0]
    eager, exported = (
        {op["op_type"]: op for op in results["ops"] if op["case_id"] == row["case_id"] and op["time_us"] is not None}
        for row in results["summary"]
    )
    assert set(eager) >= {"convolution", "native_group_norm", "relu", "addmm", "Python"}
    assert (eager["convolution"]["macs"], eager["addmm"]["macs"]) == (2 * 4 * 36 * 27, 2 * 144 * 5)
    assert {"Convolution", "native_group_norm", "Fully Connected", "delegate call"} <= set(exported)
    counted = {(row["case_id"], row["op_index"]) for row in results["counters"] if row["value"]}
    assert (eager["addmm"]["case_id"], eager["addmm"]["op_index"]) in counted


@pytest.mark.parametrize(("backend", "name"), [("pytorch", "net.pt2"), ("executorch", "net.pte")])
def test_conformance(network, backend, name):
    conformance.check(backend, network[0] / name)


@pytest.mark.parametrize("name", ["free.pt2", "free.pte"])
def test_every_inference_gives_the_networks_outputs_at_the_asked_batch(run, network, name):
    session, (fed,), _ = run(name, batch=3)
    for _ in range(3):
        if session.reset:
            session.reset()
        session.run()
    assert fed.shape == (3, 3, 8, 8)
    np.testing.assert_allclose(*session.outputs().values(), network[1](fed), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "asked", "said"),
    [
        ("net.pt2", {"batch": 3}, r"fixes it to \[2, 3, 8, 8\]"),
        ("net.pte", {"batch": 3}, r"fixes it to \[2, 3, 8, 8\]"),
        ("free.pte", {"batch": 9}, r"at most \[8, 3, 8, 8\]"),
        ("net.pte", {"signature": "forwards"}, "Did you mean forward"),
    ],
)
def test_what_the_file_cannot_run_is_named(run, name, asked, said):
    with pytest.raises(ModelError, match=said):
        run(name, **asked)


def test_a_program_without_a_delegate_warns(run):
    assert "XnnpackPartitioner" in run("free.pte")[0].ran().warnings["delegation"]


def test_a_delegate_that_the_build_lacks_is_unsupported(run, network):
    content = (network[0] / "net.pte").read_bytes()
    (network[0] / "other.pte").write_bytes(content.replace(b"XnnpackBackend", b"UnknownBackend"))
    with pytest.raises(Unsupported, match="lacks: UnknownBackend"):
        run("other.pte")


def test_a_program_that_is_cut_anywhere_is_refused(run, network):
    content = (network[0] / "net.pte").read_bytes()
    for size in np.random.default_rng(0).integers(8, len(content), 30):
        (network[0] / "cut.pte").write_bytes(content[:size])
        with pytest.raises(ModelError, match="cut short"):
            run("cut.pte")


def test_pytorchs_hooks_leave_no_gap_and_the_timed_module_alone(run):
    session, _, graph = run("net.pt2")
    hooks, readings = session.hooks(graph), []
    hooked = hooks.attach(count().__next__, lambda *reading: readings.append(reading))
    session.run()
    assert not readings
    hooked()
    assert {place for place, _, _ in readings} == set(range(len(hooks.steps)))
    assert [each for _, *ends in readings for each in ends] == list(range(2 * len(readings)))
    assert sorted(place for step in hooks.steps for place in step.operators) == list(range(len(graph.operators)))
