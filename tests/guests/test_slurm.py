"""Real srun and sbatch jobs on a node with the package, its service and its Slurm hooks."""

import json
import re
import shlex
import tempfile
from collections import Counter
from pathlib import Path

import pytest

import opctl
from tests.guests.rig import slurm
from tests.guests.rig.guest import GuestError
from tests.support.command import ALICE, BOB, Opctl

pytestmark = pytest.mark.timeout(1500)

PROGRAMS = [f"/usr/local/bin/{name}" for name in ("brief", "solver", "other")]
# The filter spares the emulated CPU from reading every binary that Slurm and Python run.
SETTINGS = [
    'image = ["/usr/local/*"]',
    'dependents = "none"',
]
HOOKS = ["Prolog=/etc/opctl/slurm/prolog", "Epilog=/etc/opctl/slurm/epilog"]
# Each guest tries one way of asking for the counters. Slurm 20.11 gives no comment to a prolog.
ASKING = {"v2": "--comment=a,hwcounters", "v1": "--constraint=hwcounters"}
SLICE = "hpc.slice"
SCRIPT = """\
import time
def integrate():
    end = time.process_time() + 30
    while time.process_time() < end:
        for number in range(20000): number *= number
integrate()
"""


class Node:
    def __init__(self, guest, share, cgroups):
        self.run, self._share, self.cgroups = guest.run, share, cgroups

    def as_user(self, name, script):
        script = shlex.quote(f"cd /home/{name}; PATH=$PATH:/usr/local/bin; {script}")
        return self.run(f"runuser -u {name} -- sh -ec {script}")

    def wait_for(self, condition):
        """Poll at the lowest priority, or that would starve the epilog of the guest's one CPU."""
        self.run(f"renice 19 $$; until {condition}; do sleep 2; done")

    def copy_out(self, path):
        """Copy the result out for the host's opctl, which reports a hundred times faster."""
        copy = Path(tempfile.mkdtemp(dir=self._share), Path(path).name)
        self.run(f"cp -r {path} {copy}")
        return copy

    def archive_of(self, name, job):
        pattern = f"/home/{name}/.opctl/jobs/{job}/localhost.*.tar.zst"
        self.wait_for(f"[ -e {pattern} ]")
        return self.run(f"echo {pattern}").strip()

    def submit(self, name, script, options=""):
        return self.as_user(
            name, f"sbatch --parsable {options} --wrap {shlex.quote(script)}"
        ).strip()

    def rows_of(self, job):
        """Return the rows that `opctl jobs` has for a job in the node's store, and that store."""
        store = Opctl(self.copy_out("/var/lib/opctl"))
        return store.json("jobs", "--job", job)["jobs"], store

    def wait_for_hooks(self):
        self.wait_for('[ -z "$(squeue -h)" ] && ! grep -qs "slurm/epilo[g]" /proc/[0-9]*/cmdline')


@pytest.fixture(scope="module", params=["v2", "v1"])
def node(request, booted_with_systemd, package, compile_for_release, release, share):
    if request.param not in slurm.cgroup_versions(release):
        pytest.skip(f"the Slurm of {release.name} has no support for cgroup {request.param}")
    spin = compile_for_release("slurm-spin", "spin.c")
    unoptimised = compile_for_release("slurm-stencil", "stencil.c", "-O0")
    deb = package("deb")
    with booted_with_systemd(*slurm.PACKAGES, cgroup_v1=request.param == "v1") as guest:
        kind = guest.run("stat -f -c %T /sys/fs/cgroup").strip()
        assert kind == {"v2": "cgroup2fs", "v1": "tmpfs"}[request.param]
        guest.run(f"""
            dpkg -i {deb}
            useradd -m -u {ALICE} alice; useradd -m -u {BOB} bob; chmod 755 /home/*
            for path in {" ".join(PROGRAMS)}; do install {spin} $path; done
            install {unoptimised} /usr/local/bin/stencil
            # Python starts slowly under emulation.
            echo PATIENCE=100 >/etc/opctl/slurm/environment
            sed -i 's/^frequency = .*/frequency = 99/' /etc/opctl/opctl.toml
            printf '%s\\n' {shlex.join(SETTINGS)} >>/etc/opctl/opctl.toml
            # A test holds the daemon still.
            mkdir /etc/systemd/system/opctld.service.d
            printf '[Service]\\nWatchdogSec=0\\n' >/etc/systemd/system/opctld.service.d/test.conf
            systemctl daemon-reload
        """)
        guest.run("systemctl start opctld")
        # Outside any job. It also has their symbols read while the guest has nothing else to do.
        script = "; ".join(f"{program} 0.3" for program in PROGRAMS)
        guest.run(f"systemd-run --wait --unit=outside sh -c '{script}'; opctl dump --timeout 200")
        slurm.start_cluster(guest, HOOKS)
        yield Node(guest, share, request.param)


def samples(archive, by):
    rows = opctl.load(archive=archive).rows(by)
    return Counter({tuple(row[name] for name in by.split(",")): row["samples"] for row in rows})


def test_each_owner_gets_the_profile_of_their_job(node):
    script = "for n in $(seq 30); do brief 0.01; done; srun -n2 solver 1"
    alices = node.submit("alice", script, "-n2")
    # A task that is moved into its job, and ends too soon for /proc to be relied on.
    bobs = node.as_user("bob", "srun sh -c 'echo $SLURM_JOB_ID; exec other 0.08'").strip()
    path = node.archive_of("alice", alices)

    assert node.run(f"stat -c '%U %a' {path} $(dirname {path})") == "alice 600\nalice 700\n"
    with pytest.raises(GuestError, match="Permission denied"):
        node.as_user("bob", f"cat {path}")
    archive = node.copy_out(path)
    assert samples(archive, "job,user").keys() == {(alices, str(ALICE))}
    found = samples(archive, "app,symbol,rank")
    assert found["/usr/local/bin/brief", "hot", None] > 0
    for rank in (0, 1):
        hot, cold = (found["/usr/local/bin/solver", name, rank] for name in ("hot", "cold"))
        assert hot > cold > 0
    archive = node.copy_out(node.archive_of("bob", bobs))
    assert samples(archive, "job,user").keys() == {(bobs, str(BOB))}

    live = json.loads(node.run(f"opctl counters --json --timeout 200 --job {bobs}"))["rows"]
    assert "/usr/local/bin/other" in {row["app"] for row in live}
    store = Opctl(node.copy_out("/var/lib/opctl"))
    assert store.stored("app,job,user").keys() == {
        *((program, None, "root") for program in PROGRAMS),
        ("/usr/local/bin/brief", alices, str(ALICE)),
        ("/usr/local/bin/solver", alices, str(ALICE)),
        ("/usr/local/bin/other", bobs, str(BOB)),
    }
    listed = {job["job"]: job["uid"] for job in store.json("jobs")["jobs"]}
    assert (listed[alices], listed[bobs]) == (ALICE, BOB)
    assert store.stored("cgroup", user=0).keys() == {"/system.slice/outside.service"}


def test_owner_reads_the_verdict_on_the_login_side_and_the_admin_ranks_it(node):
    def submit(script):
        return node.submit("alice", script, "-n1 --mem=100")

    def on_login_node(name, command):
        """A login node has the homes, and no store."""
        return node.as_user(name, f"OPCTL_SESSION_DIR=/nowhere opctl {command}")

    slow = submit("timeout 25 stencil 999999999; true")
    text = f"/home/alice/.opctl/jobs/{slow}/summary@rig.txt"
    node.wait_for(f"[ -e {text} ]")
    node.wait_for_hooks()
    asleep = submit("sleep 10")
    node.archive_of("alice", asleep)
    node.wait_for_hooks()

    summary = json.loads(on_login_node("alice", f"summary --json --job {slow}"))
    assert (summary["job"], summary["cluster"], summary["user"]) == (slow, "rig", "alice")
    assert (summary["cpus"], summary["is_running"]) == (1, False)
    assert summary["elapsed_seconds"] > 25
    assert sum(summary["seconds"].values()) == pytest.approx(summary["elapsed_seconds"])
    assert summary["memory"]["limit_bytes"] == 100 << 20
    assert 0 < summary["memory"]["peak_bytes"] < 100 << 20
    assert summary["memory"]["oom_kills"] == 0
    (finding,) = summary["findings"]
    assert (finding["kind"], finding["evidence"]["function"]) == ("unoptimised-build", "relax")
    assert node.run(f"stat -c '%U %a' {text}") == "alice 600\n"
    assert "Rebuild stencil with -O2" in node.run(f"cat {text}")
    with pytest.raises(GuestError, match="has no profile"):
        on_login_node("bob", f"summary --job {slow}")

    own = {row["job"]: row for row in json.loads(on_login_node("alice", "jobs --json"))["jobs"]}
    assert (own[slow]["finding"], own[asleep]["samples"]) == ("unoptimised-build", 0)
    assert own[asleep]["elapsed_seconds"] >= 10
    store = node.copy_out("/var/lib/opctl")
    (record,) = opctl.load(store, job=slow).coverage.records_of(slow)
    assert "unoptimised-build" in record.verdict
    ranked = {row["job"]: row for row in Opctl(store).json("jobs", "--sort", "wasted")["jobs"]}
    for job in (slow, asleep):
        assert ranked[job]["wasted_seconds"] == pytest.approx(own[job]["wasted_seconds"], abs=0.01)


def test_owner_gets_the_line_of_their_python_script(node):
    # A copy of the interpreter passes the image filter.
    node.run("cp $(readlink -f /usr/bin/python3) /usr/local/bin/python3")
    node.as_user("bob", f"printf %s {shlex.quote(SCRIPT)} >job.py")
    job = node.submit("bob", "/usr/local/bin/python3 job.py")

    archive = node.copy_out(node.archive_of("bob", job))

    node.wait_for_hooks()
    ((hottest, _),) = samples(archive, "app,symbol,line").most_common(1)
    assert hottest == ("/home/bob/job.py", "integrate", "/home/bob/job.py:5")


def test_tasks_of_an_array_go_by_their_names_and_a_job_that_one_submits_does_not(node):
    child = "[ $SLURM_ARRAY_TASK_ID = 4 ] || sbatch --parsable --wrap 'other 2' >child"
    array = node.submit("alice", f"brief 1; srun solver 1; {child}", "--array=3,4")
    node.wait_for("[ -s /home/alice/child ]")
    child = node.run("cat /home/alice/child").strip()
    node.archive_of("alice", child)
    node.wait_for_hooks()

    rows, store = node.rows_of(f"{array}_*,{child}")
    assert sorted(row["job"] for row in rows) == sorted([f"{array}_3", f"{array}_4", child])
    assert store.stored("app", job=f"{array}_3.0").keys() == {"/usr/local/bin/solver"}
    command = f"OPCTL_SESSION_DIR=/nowhere opctl report --json --job {array}_3 --by step,app"
    assert {
        (row["step"], row["app"]) for row in json.loads(node.as_user("alice", command))["rows"]
    } == {
        (f"{array}_3.batch", "/usr/local/bin/brief"),
        (f"{array}_3.0", "/usr/local/bin/solver"),
    }


def test_requeued_job_is_one_and_the_next_with_its_number_is_another(node):
    script = '[ -n "$SLURM_RESTART_COUNT" ] || { brief 2; touch ran; sleep 1000; }; solver 2'
    job = node.submit("bob", script, "--requeue")
    node.wait_for("[ -e /home/bob/ran ]")
    node.run(f"scontrol requeue {job}")
    node.wait_for(f'[ "$(squeue -h -j {job} -o %t)" = PD ]')
    node.archive_of("bob", job)
    node.run(f"scontrol update JobId={job} StartTime=now")
    node.wait_for_hooks()
    # The controller loses its state, and hands out the number again in a later time slice.
    node.run("sleep $((60 - $(date +%s) % 60))")
    node.run("systemctl stop slurmctld slurmd; rm -r /var/lib/slurm/slurm*d/*")
    first_id = int(job) - (slurm.version(node) <= (20, 11))  # That one starts after it.
    slurm.start_cluster(node, [*HOOKS, f"FirstJobId={first_id}"])
    assert node.submit("bob", "other 2") == job
    node.wait_for_hooks()

    (first, second), store = node.rows_of(job)
    assert first["end"] < second["start"]
    assert store.stored("app", job=job, until=first["end"]).keys() == set(PROGRAMS[:2])
    assert store.stored("app", job=job).keys() == {"/usr/local/bin/other"}
    archives = list(node.copy_out(f"/home/bob/.opctl/jobs/{job}").glob("*.tar.zst"))
    assert sorted(samples(archives, "job").values()) == sorted(
        [first["samples"], second["samples"]]
    )
    assert ": other, on localhost" in node.run(f"cat /home/bob/.opctl/jobs/{job}/summary@rig.txt")


def test_job_that_asks_has_the_counters_until_it_ends(node):
    option = ASKING[node.cgroups]
    status = "opctl status --json --timeout 200"

    assert json.loads(node.as_user("alice", f"srun {option} {status}"))["state"] == "paused"

    node.wait_for_hooks()
    after = json.loads(node.run(status))
    assert (after["state"], after["pauses"]) == ("running", [])


def test_daemon_that_hangs_neither_fails_a_job_nor_holds_up_the_node(node):
    node.run("echo PATIENCE=1 >/etc/opctl/slurm/environment")
    node.run("systemctl kill --kill-who=main --signal=STOP opctld")
    try:
        assert node.as_user("bob", f"srun {ASKING[node.cgroups]} echo ran") == "ran\n"
        node.wait_for('[ "$(sinfo -h -o %t)" = idle ]')
        # The node is free while the epilog's work still waits for the daemon.
        node.run('grep -qs "slurm/epilo[g]" /proc/[0-9]*/cmdline')
        assert "took too long" in node.run("journalctl -t opctl-prolog")
    finally:
        node.run("systemctl kill --kill-who=main --signal=CONT opctld")


def test_components_of_a_heterogeneous_job_go_by_their_names_without_the_hooks(node):
    """A second slurmd stands for another node. Where Slurm can, both run in another slice."""
    node.wait_for_hooks()
    has_slice = slurm.version(node) >= (26, 5)
    node.run("systemctl stop slurmctld slurmd; systemctl stop '*slurmstepd.scope'")
    node.run("""
        cd /var/lib/slurm/slurmd; mkdir first second
        echo 'SLURMD_OPTIONS="-N first"' >/etc/default/slurmd
    """)
    if has_slice:
        node.run(f"""
            mkdir -p /etc/systemd/system/slurmd.service.d
            printf '[Service]\\nSlice={SLICE}\\n' >/etc/systemd/system/slurmd.service.d/slice.conf
            systemctl daemon-reload
        """)
    nodes = [
        f"NodeName={name} NodeHostname=localhost Port={port} CPUs=2 RealMemory=500"
        # Beside a node that is called localhost, Slurm takes any other for a duplicate.
        for name, port in (("first", 7000), ("second", 7001))
    ]
    files = "SlurmdSpoolDir=/var/lib/slurm/slurmd/%n", "SlurmdPidFile=/run/slurmd-%n.pid"
    place = SLICE if has_slice else "system.slice"
    second = f"systemd-run --slice={place} -p Delegate=yes slurmd -D -N second"
    slurm.start_cluster(node, [*nodes, *files], [f"CgroupSlice={SLICE}"] * has_slice, then=second)

    output = node.as_user("alice", "srun sh -c 'echo $SLURM_JOB_ID; solver 2' : sh -c 'other 2'")
    job = output.strip()
    node.wait_for('[ -z "$(squeue -h)" ]')
    node.run("opctl dump --timeout 200")

    _, store = node.rows_of(f"{job}+*")
    assert store.stored("job,app", job=f"{job}+*").keys() == {
        (f"{job}+0", "/usr/local/bin/solver"),
        (f"{job}+1", "/usr/local/bin/other"),
    }
    if has_slice:
        (cgroup,) = store.stored("cgroup", job=f"{job}+1")
        assert re.match(rf"/{SLICE}/(first|second)_slurmstepd.scope/s\w{{13}}/step_0/", cgroup)
