"""Start the daemon if needed, and return once sampling is on.

Only the settings given here change. They apply at once and last until `opctl shutdown`,
across a crash too. If one is refused, nothing changes. `opctl reload` reads the default
config file again, but a --config file is read only when you give it.
"""

import argparse

from opcore.text import describe_event
from opctl.arguments.control import add_control, client_for
from opctl.arguments.sampling import add_settings, settings_from
from opctl.output import confirm, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    status = client_for(arguments).start(config=arguments.config, **settings_from(arguments))
    if status["state"] == "paused":
        warn("the counters are lent out, so it starts when the pauses in `opctl status` end")
        return
    for event in status["events"]:
        confirm(f"Sampling {describe_event(event)}.")
    if status["counted"]:
        confirm(f"Counting {', '.join(status['counted'])}. Read them with `opctl counters`.")
