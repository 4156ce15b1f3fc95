"""The options that change the daemon's settings."""

import argparse
from typing import Any

from opcore.config import DEFAULT_CONFIG
from opcore.patterns import split_images
from opcore.settings import SETTINGS


def add_settings(
    parser: argparse.ArgumentParser, config_help: str = f"read this instead of {DEFAULT_CONFIG}"
) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument("--config", metavar="FILE", help=config_help)
    for name, setting in SETTINGS.items():
        option, help = "--" + name.replace("_", "-"), setting.help.replace("%", "%%")
        if setting.is_flag:
            group.add_argument(option, action=argparse.BooleanOptionalAction, help=help)
        else:
            action = "append" if setting.is_list else "store"
            group.add_argument(option, action=action, metavar=setting.metavar, help=help)


def settings_from(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in SETTINGS}
    options["image"] = split_images(arguments.image)
    return {name: value for name, value in options.items() if value is not None}
