"""A real Slurm on the machines of `lab.py`: the controller on the head, and two compute nodes.

Each node has its own network and host name. All share the working folder, as a cluster shares its homes.
"""

import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import lab as labs
from lab import HEAD_IP, until

from inferlap.target.machine import locks

NODES = ("n1", "n2")
CPUS = 2
_CONFIG = """\
ClusterName=lab
SlurmctldHost=head({head})
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
CommunicationParameters=NoAddrCache
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
MpiDefault=none
{nodes}
PartitionName=bench Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""


def possible():
    programs = ("munged", "slurmctld", "slurmd", "sbatch", "srun")
    return all(map(shutil.which, programs)) and set(range(CPUS)) <= os.sched_getaffinity(0)


class Slurm:
    def __init__(self, lab, folder):
        self.head, self.work, self._folder = lab.head, lab.work, folder
        self.nodes = {name: lab.add(name) for name in NODES}
        self._daemons, self._locks = [], Path(self.head.env["INFERLAP_LOCK_DIR"])
        lines = (f"NodeName={name} NodeAddr={node.ip} CPUs={CPUS}" for name, node in self.nodes.items())
        (folder / "slurm.conf").write_text(_CONFIG.format(head=HEAD_IP, folder=folder, nodes="\n".join(lines)))
        (folder / "hosts").write_text(
            "".join(f"{each.ip} {each.name}\n" for each in (self.head, *self.nodes.values())) + "127.0.0.1 localhost\n"
        )
        for machine in (self.head, *self.nodes.values()):
            machine.env = {
                name: value for name, value in machine.env.items() if not name.startswith(("SLURM", "RAY_A"))
            }
            machine.env["SLURM_CONF"] = str(folder / "slurm.conf")
            machine.shell(f"mount --bind {folder}/hosts /etc/hosts")
        for node in self.nodes.values():
            node.shell(f"umount --lazy {self.work}")
            # A job has the environment of the login node, and so would share its core locks.
            node.shell(f"mkdir -p {self._locks}; mount -t tmpfs locks {self._locks}")
        (folder / "munge.key").touch(mode=0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        self._start(self.head, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        assert until((folder / "munge.socket").exists)
        self._start(self.head, "slurmctld", "-D")
        for name in NODES:
            self._start(self.nodes[name], "slurmd", "-D", "-N", name)
        self.wait_until_idle()

    def ask(self, *words):
        done = self.head.run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def wait_until_idle(self):
        def states():
            return self.head.run("sinfo", "--Node", "--noheader", "--partition=bench", "--format=%T").stdout.split()

        assert until(lambda: states() == ["idle"] * len(NODES), 90), (self._folder / "daemons.log").read_text()

    def lose(self, name):
        """Cuts a node's power, and spares the controller the minutes that it would take to notice."""
        self.nodes[name].power_off()
        self.ask("scontrol", "update", f"NodeName={name}", "State=DOWN", "Reason=power")

    def restore(self, name):
        self._start(self.nodes[name], "slurmd", "-D", "-c", "-N", name)
        self.wait_until_idle()

    @contextmanager
    def cores_taken(self):
        """Holds up whatever is measuring, as another sweep on the same cores would."""
        with ExitStack() as stack:
            for node, cpu in product(self.nodes.values(), range(CPUS)):
                stack.enter_context(locks.held(node.inside(self._locks / f"cpu{cpu}"), lambda: None))
            yield

    def ray_processes(self):
        machines = (self.head, *self.nodes.values())
        lines = (labs.command_line(each) for machine in machines for each in machine.processes())
        return [line for line in lines if "ray" in line or "inferlap" in line]

    def _start(self, machine, *words):
        with (self._folder / "daemons.log").open("ab") as log:
            self._daemons.append(machine.start(*words, stdin=subprocess.DEVNULL, stdout=log, stderr=log))

    def close(self):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()


@contextmanager
def slurm(env):
    with labs.lab(env) as lab:
        (folder := lab.work.with_name("slurm")).mkdir()
        cluster = Slurm(lab, folder)
        try:
            yield cluster
        finally:
            cluster.close()
