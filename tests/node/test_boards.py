"""Facts, clocks, heat and limits, from invented /sys trees of a Jetson, a Raspberry Pi, a phone and a container."""

import os
import subprocess

import pytest

from inferlap.target.machine import cgroups, facts, sensors, topology
from support import missing, warning

CPU = "sys/devices/system/cpu"
AGAIN = object()
"""Stands for a file whose read fails with EAGAIN."""
BUSY = object()
"""Stands for one that fails in another way."""


class Tree:
    def __init__(self, root):
        self.root, self._writers = root, []

    def write(self, files):
        for name, content in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            if content is AGAIN:
                os.mkfifo(path)
                self._writers.append(os.open(path, os.O_RDWR))
            elif content is BUSY:
                path.mkdir()
            else:
                path.write_text(f"{content}\n")
        return self.root

    def arm(self, model, *clusters):
        """Each cluster is its cores, their capacity, and its highest and present clock in MHz. It has one policy."""
        cores = [cpu for cpus, *_ in clusters for cpu in cpus]
        described = "".join(f"processor\t: {cpu}\nCPU implementer\t: 0x41\nCPU part\t: 0xd08\n\n" for cpu in cores)
        self.write({"proc/cpuinfo": described, "proc/meminfo": MEMINFO, "proc/device-tree/model": f"{model}\0"})
        for cpus, capacity, top_mhz, now_mhz in clusters:
            policy = f"{CPU}/cpufreq/policy{cpus[0]}"
            clocks = {"cpuinfo_max_freq": top_mhz, "scaling_max_freq": top_mhz, "scaling_cur_freq": now_mhz}
            self.write({f"{policy}/{name}": mhz if mhz is BUSY else mhz * 1000 for name, mhz in clocks.items()})
            for cpu in cpus:
                self.write({f"{CPU}/cpu{cpu}/cpu_capacity": capacity})
                (self.root / CPU / f"cpu{cpu}/cpufreq").symlink_to(self.root / policy)
        return self.root

    def zone(self, number, name, now_c, **trips_c):
        folder = f"sys/class/thermal/thermal_zone{number}"
        self.write({f"{folder}/type": name, f"{folder}/temp": now_c if now_c is AGAIN else now_c * 1000})
        for place, (kind, trip_c) in enumerate((kind, c) for kind, each in trips_c.items() for c in each):
            self.write({f"{folder}/trip_point_{place}_type": kind, f"{folder}/trip_point_{place}_temp": trip_c * 1000})


MEMINFO = "MemTotal:        8388608 kB\nMemAvailable:    4194304 kB"


@pytest.fixture
def tree(tmp_path):
    yield (made := Tree(tmp_path / "root"))
    for descriptor in made._writers:
        os.close(descriptor)


def jetson(tree):
    tree.arm("Jetson Orin", ((0, 1, 2, 3), 1024, 2200, 1400), ((4, 5, 6, 7), 1024, BUSY, BUSY))
    tree.zone(0, "cpu-thermal", 48, active=[35], passive=[70, 99], critical=[104])
    tree.zone(1, "cv0-thermal", AGAIN, critical=[104])
    tree.zone(2, "PMIC-Die", 100, passive=[120])
    return tree.root


def test_a_jetsons_unreadable_files_cost_only_their_own_facts(tree):
    root = jetson(tree)
    found = facts.describe((), root, range(4))
    assert (found.host.cpu_model, found.host.max_mhz) == ("Jetson Orin (implementer 0x41, part 0xd08)", 2200)
    now = sensors.climate([3, 4], root)
    assert (now.cpu_mhz, now.limits_mhz, now.temperature_c) == (1400, (2200, None), 48)
    assert sensors.throttling([now, now]) is None
    assert len({core.speed for core in topology.usable_cores(root, range(8))}) == 1


@pytest.mark.parametrize(("now_c", "sign"), [(75, None), (99, "A sensor reached its limit, at 99 °C.")])
def test_only_the_trip_point_that_throttles_counts(tree, now_c, sign):
    jetson(tree)
    tree.zone(0, "cpu-thermal", now_c)
    assert sensors.throttling([sensors.climate([0], tree.root)]) == sign


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [("0", "0", None), ("50000", "50000", None), ("0", "80008", "soft temperature"), ("0", "50000", "under-voltage")],
)
def test_a_raspberry_pi_throttles_in_its_firmware(tree, before, after, cause):
    root = tree.arm("Raspberry Pi 4 Model B", ((0, 1, 2, 3), 1024, 1800, 1800))
    tree.zone(0, "cpu-thermal", 60, critical=[110])
    climates = []
    for flags in (before, after):
        tree.write({"sys/devices/platform/soc/soc:firmware/get_throttled": flags})
        climates.append(sensors.climate([3], root))
    sign = sensors.throttling(climates)
    assert cause in sign if cause else sign is None


def test_a_phones_three_tiers_each_have_their_own_clock(tree):
    root = tree.arm("Phone", ((0, 1, 2, 3), 280, 1800, 600), ((4, 5, 6), 850, 2500, 2400), ((7,), 1024, 3200, 3200))
    tree.zone(0, "cpu-1-0", 41, passive=[95])
    tree.zone(1, "vbat", 4200, passive=[3200])
    cores = topology.usable_cores(root, range(8))
    big, little = (topology.choose(cores, wanted, -1)[0] for wanted in ("big", "little"))
    assert (big, little) == ((7, 6, 5, 4), (3, 2, 1, 0))
    before = {cpus: sensors.climate(cpus, root) for cpus in (big, little, (7, 0))}
    assert [each.cpu_mhz for each in before.values()] == [2600, 600, 1900]
    assert not any(sensors.throttling([each, each]) for each in before.values())
    tree.write({f"{CPU}/cpufreq/policy7/scaling_max_freq": 2_000_000})
    signs = [sensors.throttling([each, sensors.climate(cpus, root)]) for cpus, each in before.items()]
    assert signs == [moved := "The kernel moved the highest clock between 3200 and 2000 MHz.", None, moved]


def test_a_servers_caches_siblings_and_sensors(tree):
    folder = f"{CPU}/cpu2"
    files = {f"{folder}/cpu_capacity": 512, f"{folder}/topology/thread_siblings_list": "2-3", f"{folder}/node1/x": ""}
    for index, cache in enumerate([(1, "Data", "32K"), (1, "Instruction", "64K"), (2, "Unified", "1024K")]):
        files |= {f"{folder}/cache/index{index}/{n}": v for n, v in zip(("level", "type", "size"), cache, strict=True)}
    for number, (name, now_c) in enumerate([("coretemp", 55), ("nvme", 90)]):
        monitor = f"sys/class/hwmon/hwmon{number}"
        files |= {f"{monitor}/name": name, f"{monitor}/temp1_input": now_c * 1000, f"{monitor}/temp1_max": 80_000}
    root = tree.write(files | {"proc/cpuinfo": "processor : 1\ncpu MHz : 800\n\nprocessor : 2\ncpu MHz : 3000.5"})
    assert topology.usable_cores(root, [2]) == [topology.Core(2, "2-3", 1, 512)]
    assert [(each.name, each.size_bytes) for each in topology.caches(2, root)] == [("L1", 2**15), ("L2", 2**20)]
    before = sensors.climate([2], root)
    assert (before.cpu_mhz, before.temperature_c, sensors.throttling([before])) == (3000.5, 55, None)
    tree.write({f"{folder}/thermal_throttle/core_throttle_count": 3})
    assert "thermal throttling" in sensors.throttling([before, sensors.climate([2], root)])


CONTAINERS = {
    "version 2, under a stricter parent": {
        "proc/self/cgroup": "0::/pod/box",
        "sys/fs/cgroup/pod/box/cpu.max": "max 100000",
        "sys/fs/cgroup/pod/box/memory.max": "max",
        "sys/fs/cgroup/pod/cpu.max": "50000 100000",
        "sys/fs/cgroup/pod/memory.max": 3000,
        "sys/fs/cgroup/pod/memory.stat": "anon 1000\nfile 900",
    },
    "version 1, with its own group as the topmost": {
        "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 25000,
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": 50000,
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 3000,
        "sys/fs/cgroup/memory/memory.stat": "cache 900\ntotal_rss 1000",
    },
}


@pytest.mark.parametrize("files", CONTAINERS.values(), ids=CONTAINERS)
def test_a_containers_limits_are_seen(tree, files):
    root = tree.write({"proc/meminfo": MEMINFO, **files})
    assert (cgroups.cpu_quota(root), cgroups.free_memory_bytes(root)) == (0.5, 2000)


def test_no_limit_is_no_quota(tree):
    unlimited = {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 2**63}
    tree.write({f"sys/fs/cgroup/{name}": value for name, value in unlimited.items()})
    root = tree.write({"proc/meminfo": MEMINFO, "proc/self/cgroup": "4:memory:/\n1:cpu:/"})
    assert (cgroups.cpu_quota(root), cgroups.free_memory_bytes(root)) == (None, 2**32)


@pytest.mark.slow
def test_run_and_doctor_work_on_a_jetson_in_a_container(inferlap, tree):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        missing("the right to make a mount namespace")
    quota = {"cpu.max": "50000 100000", "cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}
    tree.write({f"sys/fs/cgroup/{name}": value for name, value in quota.items()})
    mounts = 'for each in class fs/cgroup; do mount --bind "$0/sys/$each" "/sys/$each"; done; exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-ec", mounts, jetson(tree)]
    swept = inferlap.sweep("model=mlp", prefix=prefix)
    assert {trial["temperature_c"] for trial in swept["trials"]} == {48} and swept["hosts"][0]["cpu_quota"] == 0.5
    assert "0.5 cores" in warning(swept.row, "quota") and warning(swept.row, "throttled") is None
    found = {each["name"]: each for each in inferlap.json("doctor", prefix=prefix)["machine"]}
    assert (found["temperature"]["value"], found["temperature"]["ok"], found["CPU quota"]["ok"]) == (48, True, False)
