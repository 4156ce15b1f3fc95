"""The Python half of client/launcher.c, which starts opctl's programs."""

import sys

# The launcher puts this before the name of each variable that is not meant for opctl's own Python.
_HIDDEN = b"OPCTL_HIDDEN_"


def run(program: str, module: str) -> None:
    """Run a program's main() for the launcher, under the name that `ps` and `pkill` should see."""
    del sys.argv[0]
    try:
        with open("/proc/self/comm", "w") as comm:
            comm.write(program)
    except OSError:
        pass  # Whatever needs /proc says that it is missing.
    sys.exit(__import__(module, fromlist=["main"]).main())


def original_environment() -> dict[bytes, bytes]:
    """Return the environment as it was given, before the launcher and Python changed it."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
    return {name.removeprefix(_HIDDEN): value for name, equals, value in entries if name and equals}


def was_ignored(signal_number: int) -> bool:
    """Whether this program began with SIGPIPE or SIGXFSZ ignored, as Python has them anyway."""
    return str(signal_number) in str(sys._xoptions.get("opctl_ignored", "")).split(",")
