"""Real guest-mode samples. The emulated machine is the host here, and runs KVM on emulated SVM."""

import subprocess
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.guests.driving import FREQUENCY, GuestOpctl
from tests.guests.rig.guest import boot
from tests.support.command import Opctl

pytestmark = pytest.mark.timeout(900)

SPIN_MS = 1000
# Of the samples due for one spin. Emulated exits from the VM are slow, and are the host's time.
ENOUGH = SPIN_MS * FREQUENCY // 1000 // 5
IN_KERNEL, IN_MODULE = "do_user_addr_fault", "kvm_vcpu_ioctl"
# Linux 6.1 marks a sample with the ring that the virtual CPU was in when it was last preempted.
# Competing for the one CPU leaves only the first few samples of a spin on the wrong side.
RIVAL = "while :; do :; done > /dev/null 2>&1 &"


class Run(NamedTuple):
    """The VMs spin where their host has functions, so the host's kallsyms will do as theirs."""

    by_program: Opctl
    by_side: Opctl
    program: Path
    kallsyms: Path
    addresses: dict[str, int]
    first: int
    second: int
    third: int


def addresses_in(listing):
    return {words[2]: int(words[0], 16) for words in map(str.split, listing.splitlines())}


@pytest.fixture(scope="module")
def program(share):
    source = Path(__file__).with_name("kvm_spin.c")
    subprocess.run(["cc", "-O2", "-no-pie", "-o", share / source.stem, source], check=True)
    return share / source.stem


@pytest.fixture(scope="module")
def run(machine, kernel, share, program, tmp_path_factory):
    with_svm = replace(machine, emulator=(*machine.emulator, "-cpu", "qemu64,+svm,+npt"))
    kallsyms = share / "kvm-kallsyms"
    with boot(with_svm, kernel, share, tmp_path_factory.mktemp("kvm") / "console.log") as host:
        for name, content in kernel.drivers(["kvm-amd"]).items():
            (share / f"{name}.ko").write_bytes(content)
            host.run(f"/run/busybox insmod {share}/{name}.ko")
        host.run(f"cat /proc/kallsyms > {kallsyms}")
        own = subprocess.check_output(["nm", "--defined-only", program], text=True)
        addresses = addresses_in(kallsyms.read_text() + own)

        def run_vm(*places):
            words = [f"{side} {addresses[name]:#x} {SPIN_MS}" for side, name in places]
            return int(host.run(f"{RIVAL} {program} {' '.join(words)}; kill $!"))

        def sampling(folder, image):
            cli = GuestOpctl(host, share, f"/run/{folder}")
            cli.control("start", "--event", "cpu-clock", "--frequency", FREQUENCY, "--image", image)
            return cli

        cli = sampling("by-program", program)
        first = run_vm(("kernel", IN_KERNEL), ("kernel", IN_MODULE), ("user", "host_decoy"))
        second = run_vm(("kernel", IN_KERNEL))
        cli.control("shutdown")
        by_program = cli.copy_out()

        cli = sampling("by-side", "[guest-kernel]")
        third = run_vm(("kernel", IN_KERNEL), ("user", "host_decoy"))
        cli.control("shutdown")
        return Run(by_program, cli.copy_out(), program, kallsyms, addresses, first, second, third)


def in_guests(counts):
    """Return the counts of guests' images. Keys are the image and one more dimension."""
    return {key: n for key, n in counts.items() if key[0].startswith("[guest-")}


def without_side(keys):
    return {(image.partition(":")[2], address) for image, address in keys}


def test_each_vm_has_its_own_images_with_its_own_addresses(run):
    found = in_guests(run.by_program.stored("image,address"))

    expected = {
        (f"[guest-kernel:{run.first}]", hex(run.addresses[IN_KERNEL])),
        (f"[guest-kernel:{run.first}]", hex(run.addresses[IN_MODULE])),
        (f"[guest-user:{run.first}]", hex(run.addresses["host_decoy"])),
        (f"[guest-kernel:{run.second}]", hex(run.addresses[IN_KERNEL])),
    }
    assert {key for key, n in found.items() if n > ENOUGH} == expected
    assert without_side(found) == without_side(expected)


def test_guests_time_belongs_to_the_program_that_runs_it(run):
    assert {app for _, app in in_guests(run.by_program.stored("image,app"))} == {str(run.program)}


def test_host_functions_at_the_same_addresses_are_not_charged(run):
    found = run.by_program.stored("image,symbol")

    assert all("+0x" in symbol for _, symbol in in_guests(found))
    # The host does run this code, but briefly.
    in_program = run.by_program.stored("image")[str(run.program)]
    assert in_program + found["[kernel]", IN_KERNEL] + found["[kvm]", IN_MODULE] < ENOUGH


def test_kallsyms_names_the_kernel_and_modules_of_one_vm(run):
    found = run.by_program.stored("image,symbol", guest_kallsyms=f"{run.first}={run.kallsyms}")

    assert {key for key in in_guests(found) if "+0x" not in key[1]} == {
        (f"[guest-kernel:{run.first}]", IN_KERNEL),
        (f"[guest-kernel:{run.first}]", IN_MODULE),
    }


def test_daemon_keeps_only_the_side_that_its_filter_names(run):
    found = run.by_side.stored("image,symbol", guest_kallsyms=run.kallsyms)

    assert {image for image, _ in found} == {f"[guest-kernel:{run.third}]"}
    assert [symbol for (_, symbol), n in found.items() if n > ENOUGH] == [IN_KERNEL]
