"""The C program, on a real adbd and on a real sshd without Python."""

import json
import shutil
import signal
import subprocess
import sys
import zipfile
from itertools import pairwise
from pathlib import Path

import boards
import lab as labs
import numpy as np
import pytest
from lab import until

from support import missing, warning

pytestmark = pytest.mark.slow

BATTERY = "Current Battery Service state:\n  USB powered: true\n  status: 2\n  level: 81\n  scale: 100\n"
THERMAL = """IsStatusOverride: false
Thermal Status: {status}
Cached temperatures:
\tTemperature{{mValue=99.0, mType=0, mName=cpu0, mStatus=0}}
Current temperatures from HAL:
\tTemperature{{mValue=33.5, mType=3, mName=skin, mStatus=0}}
\tTemperature{{mValue=47.25, mType=0, mName=cpu0, mStatus=0}}
"""
LONG = ("model=mlp", "backend=onnxruntime", "protocol=sustained", "protocol.duration_secs=100")
MODE = "power set-fixed-performance-mode-enabled"


@pytest.fixture(scope="module")
def tflite():
    return boards.runtime_library("litert_lm", "liblitert-lm.so") or missing("litert-lm-api")


@pytest.fixture(scope="module")
def ort():
    return boards.runtime_library("onnxruntime", "capi/libonnxruntime.so.*") or missing("libonnxruntime.so")


@pytest.fixture(scope="module")
def phone(laptop):
    shutil.which("cc") or missing("a C compiler")
    boards.runtime_library("ziglang", "zig") or missing("ziglang: pip install 'inferlap[android]'")
    machine, _ = laptop.phone("pixel")
    (machine.folder / "battery").write_text(BATTERY)
    (machine.folder / "thermalservice").write_text(THERMAL.format(status=0))
    return machine


@pytest.fixture(scope="module")
def on_phone(phone, ort):
    """The words for the phone with onnxruntime's library."""
    return "target=adb://", f"target.library={ort}"


def built(laptop, source, name, *flags):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", laptop.lab.work / name, source, "-lm", *flags], check=True)
    return name


def archive(laptop, name, members):
    with zipfile.ZipFile(laptop.lab.work / name, "w") as written:
        for member, content in members.items():
            written.writestr(member, content)
    return name


def trials_on(machine):
    return [each for each in machine.processes() if "inferlap-runner trial" in labs.command_line(each)]


def nothing_left(machine, secs=30):
    return until(lambda: not boards.leftovers(machine), secs)


@pytest.fixture(scope="module")
def swept(laptop, phone, tflite, ort):
    """Both runtimes at two thread counts, and back to back. onnxruntime's library comes in an app's archive."""
    app = {"lib/x86_64/libonnxruntime.so": ort.read_bytes(), "lib/x86_64/libgame.so": "", "lib/x86/libx.so": ""}
    entries = [
        {"path": "mlp", "backend": ["litert", "onnxruntime"], "threads": [1, 2], "quality": True},
        {"path": "mlp", "name": "long", "profile": False, "protocol": {"name": "sustained", "duration_secs": 0.2}},
    ]
    library = [str(tflite), archive(laptop, "it's $(my) App.APK", app)]
    sweep = {"model": entries, "target": {"address": "adb://", "library": library}}
    np.save(laptop.lab.work / "-x.npy", np.ones((1, 784), np.float32))
    entries[1]["inputs"] = {"input": {"file": "-x.npy"}}
    (laptop.lab.work / "both.yaml").write_text(json.dumps(sweep))
    laptop("run", "both.yaml", "protocol.rounds=2", "protocol.turns=2", "out=both")
    return laptop.tables("both")


def paired(swept):
    return [row for row in swept["summary"] if row["model"] == "mlp"]


def test_both_runtimes_give_latencies_and_the_same_outputs(swept):
    baseline, *others = rows = paired(swept)
    assert {(row["backend"], row["ran_on"]) for row in rows} == {
        ("litert", "XNNPACK"),
        ("onnxruntime", "CPUExecutionProvider"),
    }
    assert all(row["baseline_id"] == baseline["case_id"] and row["ratio"] and row["outputs_match"] for row in others)
    assert all(row["min_us"] <= row["latency_us"] and row["init_us"] and row["runtime_version"] for row in rows)
    assert all(0 < row["model_rss_bytes"] < row["peak_rss_bytes"] for row in rows)


def test_trials_are_fresh_and_pinned_and_take_turns_between_readings(swept):
    threads = {row["case_id"]: row["threads"] for row in paired(swept)}
    trials = [row for row in swept["trials"] if row["case_id"] in threads and row["kind"] == "timing"]
    assert len({row["pid"] for row in trials}) == len(trials) == 8
    usable = len(swept["hosts"][0]["cpus"])
    assert all(len(row["cpus"]) == min(threads[row["case_id"]], usable) for row in trials)
    assert all(row["os_threads"] >= threads[row["case_id"]] for row in trials)
    turns = sorted((row for row in swept["turns"] if row["case_id"] in threads), key=lambda row: row["start_ns"])
    assert len(turns) == 16 and all(row["reference_ns"] >= 1000 and row["cpu_ns"] for row in turns)
    assert all(a["start_ns"] + a["wall_ns"] <= b["start_ns"] for a, b in pairwise(turns))
    assert {row["phase"] for row in swept["samples"]} == {"first", "warmup", "rewarm", "measured"}


def test_each_operator_is_timed_even_inside_xnnpack(swept):
    for row in paired(swept):
        ops = [op for op in swept["ops"] if op["case_id"] == row["case_id"] and op["macs"]]
        assert len(ops) == 3 and all(op["time_us"] > 0 and op["ran_on"] == row["ran_on"] for op in ops)


def test_the_quality_pass_finds_that_both_runtimes_agree(swept):
    assert all(row["cosine"] > 0.9999 and row["example_count"] == 16 for row in paired(swept))


def test_a_model_runs_back_to_back(swept):
    (row,) = (row for row in swept["summary"] if row["model"] == "long")
    slices = [turn for turn in swept["turns"] if turn["case_id"] == row["case_id"]]
    assert row["estimate"] == "all" and "duration_secs=0.2" in row["stop_reason"]
    assert max(turn["start_ns"] + turn["wall_ns"] for turn in slices) >= 0.19e9


def test_the_phone_is_described_and_left_tidy(swept, phone):
    (host,) = swept["hosts"]
    assert host["host_kind"].startswith("Acme Phone 9, Android 15, ") and host["memory_bytes"]
    timed = [row for row in swept["trials"] if row["kind"] == "timing"]
    climates = {(row["battery_percent"], row["charging"], row["temperature_c"], row["throttled"]) for row in timed}
    assert climates == {(81, True, 47.25, False)}
    folder = phone.inside(Path("/data/local/tmp/inferlap"))
    assert nothing_left(phone) and not list(folder.glob("running/*/*")) and not list(folder.rglob("libgame.so"))
    assert not (phone.folder / "commands").exists()


def test_a_board_without_python_gives_the_local_outputs_for_supplied_examples(laptop, phone, tflite, ort):
    laptop.board("bare", None)
    np.save(laptop.lab.work / "-x y.npy", np.linspace(-1, 1, 3 * 784, dtype=np.float32).reshape(3, 784))
    done = laptop.laptop.run(sys.executable, Path(__file__).with_name("native_outputs.py"), tflite, ort)
    assert done.stdout.splitlines() == ["litert equal", "onnxruntime equal"], done.stdout + done.stderr


def test_an_external_delegate_runs_its_share_or_says_why_not(laptop, phone, tflite):
    name = built(laptop, Path(__file__).parents[1] / "runtimes/softmax_delegate.c", "libsoftmax.so")
    log = phone.folder / "delegate.log"
    options = [{}, {"enabled": False}, {"device": "missing"}]
    backends = [{"name": "litert", "delegate": name, "delegate_options": each} for each in options]
    sweep = {"model": "mlp", "backend": backends, "env": {"DELEGATE_LOG": str(log)}}
    (laptop.lab.work / "delegate.yaml").write_text(json.dumps(sweep))
    words = "delegate.yaml", "target=adb://", f"target.library=[{tflite},{name}]", "profile=true"
    tables = laptop.sweep(*words, status=1)
    taking, idle, refused = tables["summary"]
    assert (taking["ran_on"], taking["delegated_share"], taking["partitions"]) == ("SoftmaxDelegate+XNNPACK", 0.25, 1)
    assert (idle["ran_on"], idle["delegated_share"]) == ("XNNPACK", 0) and "took 0 of" in warning(idle, "delegation")
    assert (refused["status"], refused["latency_us"]) == ("unsupported", None) and "no such device" in refused["error"]
    last = [op for op in tables["ops"] if op["case_id"] == taking["case_id"]][-1]
    assert last["ran_on"] == "SoftmaxDelegate" and last["time_us"] > 0
    life = log.read_text().splitlines()
    assert life.count("created") == life.count("destroyed") == 6


def test_the_gpu_is_named_only_where_it_ran_and_its_kernels_are_timed(laptop, phone, tflite):
    list(Path("/etc/OpenCL/vendors").glob("pocl*")) or missing("PoCL, with the OpenCL headers")
    name = built(laptop, Path(__file__).with_name("gpu_delegate.c"), "libgpu.so", "-lOpenCL")
    aar = archive(laptop, "gpu.aar", {"jni/x86_64/libgpu_jni.so": (laptop.lab.work / name).read_bytes()})
    states = {"sound": True, "strict": False, "idle": True, "missing": True}
    entries = [
        {"path": "mlp", "name": state, "backend": {"name": "litert", "cpu_fallback": fallback}}
        | {"env": {"STAND_IN_GPU": state}}
        for state, fallback in states.items()
    ]
    (laptop.lab.work / "gpu.yaml").write_text(json.dumps({"model": entries, "device": "gpu"}))
    words = "gpu.yaml", "target=adb://", f"target.library=[{tflite},{aar}]", "profile=true", "protocol.rounds=1"
    tables = laptop.sweep(*words, status=1)
    rows = {row["model"]: row for row in tables["summary"]}
    assert rows.pop("sound")["ran_on"] == "GPU (OpenCL)+XNNPACK"
    assert {(row["status"], row["latency_us"]) for row in rows.values()} == {("unsupported", None)}
    assert "takes 1 of the 4 operators" in rows["strict"]["error"] and "took no operator" in rows["idle"]["error"]
    assert "GPU delegate cannot run the model" in rows["missing"]["error"]
    kernels = [(row["kernel"], row["op_index"], row["time_us"] > 0) for row in tables["kernels"]]
    assert kernels == [("exponential", 3, True)] * 10


def test_each_fault_gets_its_own_row_and_the_rest_is_measured(laptop, on_phone):
    (laptop.lab.work / "crash.c").write_text(
        "#include <stdio.h>\n#include <stdlib.h>\n"
        '__attribute__((constructor)) void crash(void) { fputs("last words", stderr); abort(); }'
    )
    crash = laptop.lab.work / built(laptop, laptop.lab.work / "crash.c", "libcrash.so")
    shutil.copy(crash, crash := laptop.lab.work.parent / crash.name)
    entries = {
        "sound": {"counters": "perf::TASK-CLOCK"},
        "crash": {"env": {"LD_PRELOAD": str(crash)}},
        "slow": {"protocol": {"timeout_secs": 0.3, "warmup_ms": 50_000}},
        "loop": {"protocol": {"loop": "tflite"}},
        "option": {"backend": {"name": "onnxruntime", "providers": "cuda"}},
        "library": {"backend": "litert"},
    }
    models = [{"path": "mlp", "name": name, "backend": "onnxruntime"} | each for name, each in entries.items()]
    (laptop.lab.work / "faults.yaml").write_text(json.dumps({"model": models}))
    tables = laptop.sweep("faults.yaml", *on_phone, "out=faults", status=1)
    found = {row["model"]: f"{row['status']}: {row['error'] or warning(row, 'counters')}" for row in tables["summary"]}
    assert found["sound"].startswith("ok: ") and "needs an ssh target with Python" in found["sound"]
    assert found["crash"].startswith("failed: The trial was ended by SIGABRT")
    assert found["slow"].startswith("timeout: No result within protocol.timeout_secs=0.3")
    assert found["loop"].startswith("unsupported: ") and "It takes turns, runs back to back" in found["loop"]
    assert found["option"].startswith("unsupported: ") and "backend.providers" in found["option"]
    assert found["library"].startswith("unsupported: ") and "the .aar of LiteRT" in found["library"]
    assert any("last words" in log.read_text() for log in (laptop.lab.work / "faults/logs").iterdir())


def test_doctor_tells_of_heat_and_of_libraries_that_do_not_load(laptop, phone, ort):
    (phone.folder / "thermalservice").write_text(THERMAL.format(status=2))
    found = laptop.doctor("target=adb://", f"target.library=[libnowhere.so,{ort}]")
    (phone.folder / "thermalservice").write_text(THERMAL.format(status=0))
    assert found["onnxruntime"]["ok"] and ort.name in found["onnxruntime"]["detail"]
    assert "libnowhere.so: cannot open" in found["litert"]["advice"]
    assert not found["temperature"]["ok"] and found["battery"]["value"] == 81
    assert any(name.startswith("core ") and "of turns quiet" in each["detail"] for name, each in found.items())


def test_a_full_phone_is_told_so(laptop, phone, on_phone):
    phone.shell("mkdir /data/small; mount -t tmpfs -o size=1m small /data/small")
    assert "storage is full" in laptop.doctor(*on_phone, "target.workdir=/data/small", status=1)["adb://"]["advice"]


def start_long_sweep(laptop, phone, on_phone, *words):
    (phone.folder / "commands").unlink(missing_ok=True)
    words = (labs.INFERLAP, "run", *LONG, *on_phone, "target.fixed_performance=true", "executor.retries=0", *words)
    sweep = laptop.laptop.start(*words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert until(lambda: trials_on(phone) or sweep.poll() is not None) and sweep.poll() is None
    assert (phone.folder / "commands").read_text() == f"{MODE} true\n"
    return sweep


def test_a_second_sweep_waits_for_the_cores_and_ctrl_c_leaves_nothing(laptop, phone, on_phone):
    first = start_long_sweep(laptop, phone, on_phone, "out=first")
    doctor = laptop.laptop.start(labs.INFERLAP, "doctor", *on_phone, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    with first, doctor:
        waiting, running = doctor.stderr.readline(), trials_on(phone)
        first.send_signal(signal.SIGINT)
    assert b"Waiting for a sweep" in waiting and len(running) == 1 and doctor.returncode == 0
    assert nothing_left(phone, 10) and (phone.folder / "commands").read_text() == f"{MODE} true\n{MODE} false\n"


def test_the_next_visit_restores_what_a_killed_program_could_not(laptop, phone, on_phone):
    with start_long_sweep(laptop, phone, on_phone, "out=killed"):
        trials_on(phone)[0].parent().kill()
    assert nothing_left(phone, 10)
    laptop.doctor(*on_phone)
    assert (phone.folder / "commands").read_text().endswith(f"{MODE} false\n")


def test_a_pulled_cable_leaves_nothing_and_restores_the_mode(laptop, phone, on_phone):
    with start_long_sweep(laptop, phone, on_phone, "out=pulled") as sweep:
        laptop.lab.plug(phone, False)
        gone = nothing_left(phone, 60)
        sweep.kill()
    laptop.lab.plug(phone, True)
    assert gone and (phone.folder / "commands").read_text() == f"{MODE} true\n{MODE} false\n"
