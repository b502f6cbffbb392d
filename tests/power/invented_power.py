"""A machine whose energy is known: it draws `IDLE_WATTS`, and each inference of the backend here costs `JOULES`.

`ENV` installs the backend. A model is a `.joules` file with the path of a file in which the inferences are counted.
"""

import mmap
import select
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from inferlap.backend import Backend, Ran, Session
from inferlap.graph import Format

ENV = {"PYTHONPATH": str(Path(__file__).parent)}
IDLE_WATTS, JOULES = 4.0, 0.02
RANGE_UJ = 15_000_000
"""The counters wrap within each window of a trial."""


def counter(path):
    with Path(path).open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")


class Burning(Session):
    def __init__(self, setup):
        self.count = counter(setup.path.read_text())

    def run(self):
        time.sleep(0.002)
        self.count[0] += 1

    def inputs(self):
        return []

    def feed(self, arrays):
        pass

    def outputs(self):
        return {}

    def ran(self):
        return Ran("1.0", "nothing")


class Burner(Backend):
    formats = default_for = (Format("joules", "a count of inferences", (".joules",)),)

    def open(self, setup):
        return Burning(setup)


def rapl(joules, watts):
    """The package and its memory share the energy. The other zones see some of it again."""
    shares = {":0": ("package-0", 0.8), ":0:0": ("core", 0.5), ":0:1": ("dram", 0.2), "-mmio:0": ("package-0", 0.8)}
    return {
        f"powercap/intel-rapl{zone}/{file}": value
        for zone, (name, share) in shares.items()
        for file, value in {
            "name": name,
            "max_energy_range_uj": RANGE_UJ,
            "energy_uj": round(share * joules * 1e6) % RANGE_UJ,
        }.items()
    }


def jetson(joules, watts):
    files = {"name": "ina3221", "update_interval": 20, "in4_input": 7, "curr4_input": 9000}
    for number, (label, share) in enumerate({"VDD_IN": 1, "VDD_CPU_GPU_CV": 0.6, "VDD_SOC": 0.2}.items(), 1):
        files |= {
            f"in{number}_label": label,
            f"in{number}_input": 5000,
            f"curr{number}_input": round(share * watts * 200),
        }
    return {f"hwmon/hwmon1/{name}": value for name, value in files.items()}


def phone(joules, watts):
    files = {
        "type": "Battery",
        "status": "Discharging",
        "voltage_now": 4_000_000,
        "current_now": round(-watts * 250_000),
    }
    return {f"power_supply/battery/{name}": value for name, value in files.items()}


SENSORS = {"rapl": (rapl, 0.01), "jetson": (jetson, 0.02), "phone": (phone, 0.4)}
"""Each one's files, and the seconds between its values."""


@contextmanager
def machine(kind, folder):
    """Keeps that sensor's files up to date meanwhile. Gives the folder that stands for /sys/class, and a model."""
    (folder / "count").write_bytes(bytes(8))
    (folder / "m.joules").write_text(str(folder / "count"))
    command = [sys.executable, __file__, kind, folder / "class", folder / "count"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sensor:
        assert sensor.stdout.readline() == b"ready\n"
        yield folder / "class", folder / "m.joules"


def main(kind, classes, count_file):
    (files, period_secs), count, written = SENSORS[kind], counter(count_file), {}
    began = earlier = time.perf_counter()
    earlier_j = 0
    while not select.select([sys.stdin], [], [], period_secs)[0]:
        now = time.perf_counter()
        joules = IDLE_WATTS * (now - began) + JOULES * count[0]
        for name, value in files(joules, (joules - earlier_j) / (now - earlier)).items():
            if written.get(name) != value:
                (path := Path(classes, name)).parent.mkdir(parents=True, exist_ok=True)
                (draft := path.with_name(".draft")).write_text(f"{value}\n")
                draft.replace(path)
                written[name] = value
        if earlier == began:
            print("ready", flush=True)
        earlier, earlier_j = now, joules


if __name__ == "__main__":
    main(*sys.argv[1:])
