"""Makes a Slurm cluster of one node out of a systemd guest, on any release."""

import shlex
from collections.abc import Iterable

from tests.guests.rig.guest import Guest
from tests.guests.rig.releases import Release

PACKAGES = ("bsdutils", "iproute2", "munge", "slurm-client", "slurmctld", "slurmd")
_CGROUP_CONF = ("ConstrainCores=no", "ConstrainRAMSpace=yes")
_SLURM_CONF = """
    ClusterName=rig SlurmctldHost=localhost SlurmUser=slurm MailProg=/bin/true MpiDefault=none
    StateSaveLocation=/var/lib/slurm/slurmctld SlurmdSpoolDir=/var/lib/slurm/slurmd
    SlurmctldPidFile=/run/slurmctld.pid SlurmdPidFile=/run/slurmd.pid
    ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup JobAcctGatherType=jobacct_gather/cgroup
    SelectType=select/cons_tres SelectTypeParameters=CR_Core_Memory
    ReturnToService=2 SlurmdParameters=config_overrides
    MessageTimeout=100 BatchStartTimeout=200 SchedulerParameters=batch_sched_delay=0
    'NodeName=localhost CPUs=2 RealMemory=500 Features=hwcounters'
    'PartitionName=p Nodes=ALL Default=YES State=UP'
"""


def cgroup_versions(release: Release) -> tuple[str, ...]:
    """Return the kinds of cgroup that the release's Slurm runs on. It learnt v2 in 22.05."""
    # systemd has dropped v1 in version 258.
    return {"bullseye": ("v1",), "forky": ("v2",)}.get(release.name, ("v2", "v1"))


def start_cluster(
    guest: Guest, slurm_conf: Iterable[str] = (), cgroup_conf: Iterable[str] = (), then: str = ""
) -> None:
    """Configure and start Slurm in a guest that has PACKAGES, and wait until the node is idle.

    The lines are added to the two files. Each replaces the default that has the same first key.
    The command `then` runs once the services have started, as to start another slurmd.
    """
    # Slurm before 23.11 mounts its v1 hierarchies only when told to. Later ones have no such key.
    automount = ["CgroupAutomount=yes"] if version(guest) < (23, 11) else []
    _write(guest, "cgroup.conf", [*automount, *_CGROUP_CONF], cgroup_conf)
    _write(guest, "slurm.conf", shlex.split(_SLURM_CONF), slurm_conf)
    guest.run(f"""
        # Slurm's getaddrinfo fails on a machine that has only a loopback address.
        ip addr replace 192.0.2.1/32 dev lo
        systemctl restart munge slurmctld slurmd
        {then}
        renice 19 $$
        until [ "$(sinfo -h -o %t)" = idle ]; do
            systemctl is-active slurmctld; systemctl is-active slurmd; sleep 2
        done
    """)


def version(guest: Guest) -> tuple[int, int]:
    """Return the year and the month of the guest's Slurm."""
    year, month, _ = guest.run("dpkg-query -W -f '${Version}' slurmd").split(".", 2)
    return int(year), int(month)


def _write(guest: Guest, name: str, defaults: Iterable[str], added: Iterable[str]) -> None:
    added = list(added)
    replaced = {line.partition("=")[0] for line in added}
    lines = [*(line for line in defaults if line.partition("=")[0] not in replaced), *added]
    guest.run(f"printf '%s\\n' {shlex.join(lines)} >/etc/slurm/{name}")
