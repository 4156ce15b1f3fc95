"""List the events that can be measured here, or check some, with OProfile's options.

With a NAME, print that event's code, which for a generic event is the kernel's. -d shows a count of
1000000 in place of the default rate, and -e prints nothing. -c takes libpfm4's names for this
architecture, and OProfile's common ones.
"""

import argparse
import sys

from opcore.errors import UsageError
from opcore.text import printable
from opctl.cli import Parser
from oprofile import engine
from oprofile.shared import add_ignored, make_parser, note, run_program

_PROGRAM = "ophelp"
# opctl's default is a rate, which a specification cannot express. This count is near it.
_DEFAULT_COUNT = 1_000_000
# libpfm4's names for the CPU types that OProfile called otherwise.
_CPU_TYPES = {
    "p4": "netburst",
    "p4-ht": "netburst",
    "core_2": "core",
    "core_i7": "nhm",
    "nehalem": "nhm",
    "westmere": "wsm",
    "sandybridge": "snb",
    "ivybridge": "ivb",
    "haswell": "hsw",
    "broadwell": "bdw",
    "skylake": "skl",
    "silvermont": "slm",
    "goldmont": "glm",
    "knightslanding": "knl",
    "arch_perfmon": "ix86arch",
    "hammer": "amd64_k8_revf",
    "family10": "amd64_fam10h_barcelona",
    "family15h": "amd64_fam15h_interlagos",
    "armv8-ca53": "arm_ac53",
    "armv8-ca57": "arm_ac57",
}


def main() -> int:
    return run_program(_PROGRAM, lambda: _run(_parser().parse_intermixed_args(sys.argv[1:])))


def _parser() -> Parser:
    parser = make_parser(_PROGRAM, __doc__, "-h")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-r", "--get-cpu-type", action="store_true", help="print the type of the CPU")
    add("-d", "--get-default-event", action="store_true", help="print the default event")
    add("-e", "--check-events", action="store_true", help="fail unless each NAME can be sampled")
    add("-u", "--unit-mask", action="store_true", help="print the default mask of the event NAME")
    parser.add_argument("-c", "--cpu-type", metavar="TYPE", help="describe this CPU, such as skl")
    why = "only the kernel limits the rate"
    add_ignored(parser, "-i", "--ignore-count", why=why)
    add_ignored(parser, "--callgraph", metavar="N", why=why)
    parser.add_argument("names", nargs="*", metavar="NAME", help="an event, or a specification")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    cpu, names = arguments.cpu_type, engine.events_of(arguments.names)
    if cpu:
        cpu = cpu.rpartition("/")[2].lower()
        cpu = _CPU_TYPES.get(cpu, cpu)
    if arguments.check_events:
        if not names:
            raise UsageError("there is no event to check", hint="write: ophelp -e NAME:COUNT")
        engine.check_events(names, cpu)
        return

    from oprofile.cpu_events import CpuEvents

    if arguments.get_cpu_type:
        print(CpuEvents(cpu).cpu_description())
    elif arguments.get_default_event:
        print(f"{CpuEvents(cpu).default_event()}:{_DEFAULT_COUNT}:0:1:1")
    elif names or arguments.unit_mask:
        if len(names) != 1:
            raise UsageError("give exactly one event", hint="`ophelp` lists them")
        code, mask = CpuEvents(cpu).code_and_mask(printable(names[0]))
        print(mask if arguments.unit_mask else code)
    else:
        print_events(cpu)


def print_events(cpu_type: str | None = None) -> None:
    from oprofile.cpu_events import CpuEvents

    cpu = CpuEvents(cpu_type)
    events, notes = cpu.list_events()
    print(f'oprofile: available events for CPU type "{cpu.cpu_description()}"\n')
    for event, min_period in events:
        aliases = f"; also {', '.join(event.aliases)}" if event.aliases else ""
        use = f"min count: {min_period}" if min_period else "for ocount only"
        print(f"{printable(event.name)}: (counter: all)")
        print(f"\t{printable(event.description)}{aliases} ({use})")
        if event.masks:
            print("\tUnit masks\n\t----------")
        for mask in event.masks:
            print(f"\t{mask.value:#04x}: (name={mask.name}) {mask.description}")
    for remark in notes:
        note(_PROGRAM, remark)
