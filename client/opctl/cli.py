"""The `opctl` command: picks a module in `commands`, runs it, and reports its failure."""

from __future__ import annotations

import argparse
import gc
import os
import sys

from opcore import VERSION
from opcore.errors import OpctlError, UsageError
from opcore.text import describe_error, nearest
from opctl import streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

# Each is a module with add_arguments() and run(). Only the one that is needed is imported.
_GROUPS = {
    "Profile one command": {
        "record": "sample one command, with no service",
        "stat": "count events in one command, some processes or some CPUs",
    },
    "Read a profile": {
        "summary": "show where a job's core-hours went, and what to change",
        "report": "show where the time went",
        "annotate": "show samples beside source or assembly",
        "diff": "compare two profiles by symbol",
        "export": "write a profile as a web page, or for pprof, speedscope or gprof",
        "archive": "pack a profile with its binaries, to read elsewhere",
        "import": "store a perf.data file or an OProfile session, to read like any other",
        "sessions": "list the stored sessions",
        "jobs": "list and rank batch jobs, with what each wasted",
        "verify": "check every stored file",
    },
    "Watch a running daemon": {
        "status": "show the daemon's state, and what became of each sample",
        "top": "watch where the time is going",
        "counters": "show live totals from the daemon's memory",
    },
    "Control the daemon": {
        "start": "start the daemon if needed, and sample",
        "stop": "stop sampling and release the counters; the daemon stays",
        "dump": "write the samples taken so far to disk",
        "shutdown": "stop sampling and end the daemon",
        "reload": "make the daemon read its config file again",
        "pause": "lend the hardware counters to a command or a job",
        "handover": "give a job's owner its profile, from an epilog",
    },
    "Manage sessions": {
        "save": "rename the session 'current', and go on in a new one",
        "reset": "empty the session 'current'",
        "remove": "delete saved sessions",
    },
    "Look at this machine": {
        "doctor": "find out why something cannot be measured, and the cure",
        "events": "list what can be measured here",
    },
}
COMMANDS = {name: summary for group in _GROUPS.values() for name, summary in group.items()}
_INTERRUPTED = 130
_MAX_USAGE_LINES = 2  # A longer one would only repeat the list of options below it.


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # Left to itself, argparse would import shutil for this on every run.
        columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
        super().__init__(prog, max_help_position=28, width=min(columns or 100, 100) - 2)


class Parser(argparse.ArgumentParser):
    """An argument parser that raises UsageError, and can suggest what was meant."""

    def __init__(self, prog: str, description: str, *, add_help: bool = True) -> None:
        # No abbreviations, or each new option could break somebody's script.
        super().__init__(
            prog=prog,
            description=description,
            formatter_class=_Formatter,
            allow_abbrev=False,
            add_help=add_help,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, hint=f"see `{self.prog} --help`")

    def cure_for(self, word: str) -> str | None:
        """Return a hint at what was meant by a word that this command does not take, if any."""
        options = [option for option in self._option_string_actions if option.startswith("--")]
        if word == "--no-vmlinux" and "--vmlinux" in options:
            return "leave it out: the kernel's functions are named without a vmlinux"
        if word.startswith("--") and (name := word[2:].partition("=")[0]):
            from difflib import get_close_matches

            # Without the dashes, which would make all options look alike.
            names = [option[2:] for option in options]
            meant = [n for n in names if n.startswith(name)] or get_close_matches(
                name, names, 2, 0.75
            )
            return f"did you mean --{' or --'.join(meant)}?" if meant else None
        if not word.startswith("-") and {"--image", "--archive"} <= set(options):
            return "write --image PROGRAM, --session-dir DIR or --archive PATH"
        return None

    def print_help(self, file: object = None) -> None:
        if self.format_usage().count("\n") > _MAX_USAGE_LINES and not self.usage:
            operands = [action for action in self._actions if not action.option_strings]
            formatter = _Formatter(f"{self.prog} [OPTIONS]")
            formatter.add_usage(None, operands, [], prefix="")
            self.usage = formatter.format_help().strip()
        print(self.format_help(), end="", flush=True)  # While main() can still handle a failure.


def main() -> int:
    return guarded("opctl", lambda: _run(sys.argv[1:]))


def guarded(program: str, run: Callable[[], int]) -> int:
    """Run a whole program, print its error if it fails, and return its exit status."""
    gc.set_threshold(100_000)  # Imports and reports make many objects, and hardly any cycles.
    streams.open_standard()
    try:
        try:
            status = run()
        except SystemExit as ending:
            if ending.code:  # After a signal, nothing may wait for a reader.
                streams.discard(1)
            streams.finish_output()  # As argparse ends --help and --version.
            raise
        gc.freeze()  # Spares the exit a last collection of every module.
        streams.finish_output()
    except OpctlError as error:
        streams.tell(describe_error(program, error))
        return error.exit_status
    except ImportError as error:
        streams.tell(describe_error(program, _broken_installation(error)))
        return 1
    except MemoryError:
        cure = "allow more, as with `ulimit -v`, or select fewer samples, as with --since"
        streams.tell(describe_error(program, OpctlError("out of memory", cure)))
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        streams.discard(1)
        if isinstance(error, BrokenPipeError):
            return 0  # The reader, such as `head`, has all that it wants.
        place = f"{error.filename}: " if error.filename else ""
        streams.tell(describe_error(program, OpctlError(f"{place}{error.strerror}")))
        return 1
    except Exception as error:
        from opcore.diagnosis.installation import is_from_import

        if not is_from_import(error):
            raise
        streams.tell(describe_error(program, _broken_installation(error)))
        return 1
    return status


def _run(arguments: list[str]) -> int:
    # `opctl --session-dir DIR status` reads as naturally as `opctl status --session-dir DIR`.
    position = 0
    while arguments[position:] and arguments[position].startswith("--session-dir"):
        position += 1 if "=" in arguments[position] else 2
    name = arguments[position] if arguments[position:] else None
    rest = arguments[:position] + arguments[position + 1 :]
    if name == "help" and rest[:1] and rest[0] in COMMANDS:
        name, rest = rest[0], ["--help"]
    if name not in COMMANDS:
        return _without_command(name)
    try:
        module = __import__(f"opctl.commands.{name}", fromlist=["run"])
    except ImportError as error:
        options = rest[: rest.index("--")] if "--" in rest else rest
        if "--help" not in options and "-h" not in options:
            raise
        print(f"usage: opctl {name} [OPTIONS]\n\n{name}: {COMMANDS[name]}")
        cause = _broken_installation(error, lead="the options cannot be listed: ")
        streams.tell(describe_error("opctl", cause))
        return 0
    parser = Parser(f"opctl {name}", module.__doc__ or "")
    module.add_arguments(parser)
    parsed, unknown = parser.parse_known_args(rest)
    if unknown:
        hint = parser.cure_for(unknown[0]) or f"see `{parser.prog} --help`"
        raise UsageError(f"unrecognized arguments: {' '.join(unknown)}", hint)
    if name in (*_GROUPS["Read a profile"], "handover"):
        from opctl.termination import unwind_on_signals

        unwind_on_signals()
    return int(module.run(parsed) or 0)


def _broken_installation(error: Exception, lead: str = "") -> OpctlError:
    from opcore.diagnosis.installation import explain_import_error

    return explain_import_error(error).error(lead)


def _without_command(word: str | None) -> int:
    if word in ("--version", "-V"):
        print(f"opctl {VERSION}")
        return 0
    if word not in (None, "help", "--help", "-h"):
        assert word is not None
        hint = nearest(word.lstrip("-"), list(COMMANDS)) or "see `opctl --help`"
        raise UsageError(f"unknown command {word!r}", hint)
    lines = ["usage: opctl COMMAND [OPTIONS]\n\nAn always-on profiler for Linux."]
    for title, group in _GROUPS.items():
        lines += [f"\n{title}:", *(f"  {name:<10}{summary}" for name, summary in group.items())]
    lines.append("\nTo begin: opctl record -- ./program; opctl report -l")
    lines.append("`opctl COMMAND --help` lists a command's options.")
    (print if word else streams.tell)("\n".join(lines))
    return 0 if word else UsageError.exit_status
