"""The kernel's vDSO, which is the same in every 64-bit process."""

import os


def own_vdso() -> bytes:
    """Return a copy of this process's vDSO, or no bytes if it has none."""
    try:
        with open("/proc/self/maps", "rb") as maps, open("/proc/self/mem", "rb", 0) as memory:
            for line in maps:
                if line.split()[5:] == [b"[vdso]"]:
                    start, end = (int(edge, 16) for edge in line.split()[0].split(b"-"))
                    return os.pread(memory.fileno(), end - start, start)
    except OSError:
        pass
    return b""
