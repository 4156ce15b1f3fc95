"""Detects hypervisors and seccomp filters, and words the settings that let perf events through."""

from opcore.diagnosis.findings import Diagnosis

USE_CLOCK = "use --event cpu-clock, which needs no PMU"
PMU_SETTINGS = {
    "KVM": "run QEMU with -cpu host,pmu=on (libvirt: <cpu mode='host-passthrough'/>, "
    "and <pmu state='on'/> in <features>)",
    "VMware": 'turn on virtual CPU performance counters (vpmc.enable = "TRUE" in the .vmx file)',
    "Hyper-V": 'with the VM off, run Set-VMProcessor NAME -Perfmon @("pmu")',
    "Xen": "boot Xen with vpmu=on (x86), or write self to /sys/hypervisor/pmu/pmu_mode in dom0",
    "VirtualBox": "no setting gives a guest a PMU, so hardware events need another hypervisor",
}
# In order of trust. VirtualBox and Xen can offer the clock of KVM, and any of them Hyper-V's.
_SIGNS = (
    ("sys/hypervisor/type", "xen", "Xen"),
    ("sys/class/dmi/id/product_name", "virtualbox", "VirtualBox"),
    ("sys/class/dmi/id/sys_vendor", "innotek", "VirtualBox"),
    ("sys/class/dmi/id/sys_vendor", "vmware", "VMware"),
    ("sys/class/dmi/id/sys_vendor", "xen", "Xen"),
    ("sys/class/dmi/id/sys_vendor", "qemu", "KVM"),
    ("sys/class/dmi/id/product_name", "kvm", "KVM"),
    ("sys/devices/system/clocksource/clocksource0/available_clocksource", "kvm-clock", "KVM"),
    ("sys/devices/system/clocksource/clocksource0/available_clocksource", "hyperv", "Hyper-V"),
    ("sys/class/dmi/id/bios_version", "hyper-v", "Hyper-V"),
)
_ENOUGH_BYTES = 16 * 1024

SECCOMP = Diagnosis(
    "a seccomp filter forbids perf_event_open, as a container's does by default",
    (
        "allow that call in the container's seccomp profile (Docker: --cap-add PERFMON)",
        "in a systemd unit, add it to SystemCallFilter=",
    ),
)


def hypervisor(root: str = "/") -> str | None:
    """Return the hypervisor as a key of PMU_SETTINGS, or None if nothing names one."""
    return next((name for path, sign, name in _SIGNS if sign in _read(root + path)), None)


def missing_pmu(root: str = "/") -> Diagnosis:
    if name := hypervisor(root):
        return Diagnosis(f"this {name} guest has no virtual PMU", pmu_cures(root))
    if "hypervisor" in _read(f"{root}proc/cpuinfo").split():
        return Diagnosis("this virtual machine has no virtual PMU", pmu_cures(root))
    return Diagnosis("the kernel found no PMU, as is usual in a VM", pmu_cures(root))


def pmu_cures(root: str = "/") -> list[str]:
    """Return the fallback event, then this hypervisor's setting, or every one's if unknown."""
    known = hypervisor(root)
    names = [known] if known else PMU_SETTINGS
    return [USE_CLOCK, *(f"on a {name} host: {PMU_SETTINGS[name]}" for name in names)]


def process_status(field: str) -> str:
    """Return a field of /proc/self/status, or an empty string."""
    lines = (line.partition(":") for line in _read("/proc/self/status").splitlines())
    return next((value.strip() for name, _, value in lines if name == field.lower()), "")


def has_seccomp_filter() -> bool:
    return process_status("Seccomp") == "2"


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read(_ENOUGH_BYTES).decode(errors="replace").lower()
    except OSError:
        return ""
