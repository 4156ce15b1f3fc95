"""The commands of docs/tutorial.md, as a user without privilege types them."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support.command import ALICE, OPCTL
from tests.support.users import User

pytestmark = pytest.mark.needs_perf

TOP = Path(__file__).parents[2]


def steps() -> list[tuple[str, str]]:
    """Return each command, with the output that the page shows."""
    blocks = re.findall(r"```console\n(.*?)```", (TOP / "docs/tutorial.md").read_text(), re.DOTALL)
    parts = re.split(r"^\$ (.*)\n", "".join(blocks), flags=re.MULTILINE)
    return list(zip(parts[1::2], parts[2::2], strict=True))


def wording(text: str) -> set[str]:
    """Return the lines, without what differs between runs and machines."""
    varying = r"/home/alice|\S*home-\d+|(?<=Total ).*|[-+]?\d[\d,.]*%?(?: s\b)?|\bgone\b"
    return {" ".join(re.sub(varying, "", line).split()) for line in text.splitlines()} - {""}


def test_commands_print_what_the_page_shows(scratch: Path) -> None:
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("users may not sample here")
    alice = User(ALICE, scratch)
    os.chown(shutil.copy(TOP / "examples/primes.c", alice.home), ALICE, ALICE)

    for command, shown in steps():
        result = alice.run("sh", "-c", f"PATH={Path(OPCTL).parent}:$PATH; {command}")
        assert (result.returncode, result.stderr) == (0, ""), command
        assert wording(shown) <= wording(result.stdout), command
        if command.startswith("opctl record"):
            assert result.stdout == shown

    rows = {row["symbol"]: row for row in alice.json("diff")["rows"]}
    assert rows["is_prime"]["significant"]
    assert rows["is_prime"]["cost_change"] < -90
    assert rows["invent"]["new_percent"] > 80
