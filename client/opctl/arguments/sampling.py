"""The options that change the daemon's settings."""

import argparse
from collections.abc import Collection

from opcore.config import DEFAULT_CONFIG
from opcore.patterns import split_entries
from opcore.settings import SETTINGS


def add_settings(parser: argparse.ArgumentParser, leave_out: Collection[str] = ()) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument("--config", metavar="FILE", help=f"read this instead of {DEFAULT_CONFIG}")
    for name, setting in SETTINGS.items():
        if name not in leave_out:
            group.add_argument(
                "--" + name.replace("_", "-"),
                *(["-e"] if name == "event" else []),
                action="append" if setting.is_list else "store",
                metavar=setting.metavar,
                help=setting.help,
            )


def settings_from(arguments: argparse.Namespace) -> dict[str, object]:
    options = {name: getattr(arguments, name, None) for name in SETTINGS}
    options["image"] = split_images(arguments.image)
    return {name: value for name, value in options.items() if value is not None}


def split_images(values: list[str] | None) -> list[str] | None:
    """The entries of a repeated `--image P[,P]`."""
    return values and [entry for value in values for entry in split_entries(value)]
