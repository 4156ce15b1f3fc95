"""The bounds that hold for a store: the settings, with the store's own defaults for `auto`.

Only a store that a daemon began with defaults has any. So an upgrade deletes nothing, whatever
becomes of the config file, and nor does a daemon that is started on a recording.
"""

import contextlib
import json
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from opcore.errors import UsageError
from opcore.settings import Settings, parse_value
from opcore.store.folder import Folder
from opcore.units import format_size

FILE_NAME = "bounds.json"
_SAVED = ("max_disk", "bounded_sessions", "max_job_archives")
_MAX_DISK = 2 << 30
_MAX_JOB_ARCHIVES = 1 << 30
_NIGHTLY_SESSIONS = "nightly-????-??-??"


class Bounds(NamedTuple):
    """A store's limits. Each field means what the setting of its name does; 0 and () are none."""

    max_disk: int = 0
    bounded_sessions: tuple[str, ...] = ()
    max_job_archives: int = 0
    retention: int = 0

    @classmethod
    def for_new_store(cls, root: Folder) -> Self:
        quarter_mb = max(root.disk().size_bytes // 4 >> 20, 1)
        return cls(min(quarter_mb << 20, _MAX_DISK), (_NIGHTLY_SESSIONS,), _MAX_JOB_ARCHIVES)

    @classmethod
    def load(cls, root: Folder) -> Self | None:
        """Return the store's defaults, if it has any. A damaged file must not delete anything."""
        if root.has(FILE_NAME):
            with contextlib.suppress(ValueError, KeyError, TypeError, UsageError):
                saved = json.loads(root.read(FILE_NAME))
                return cls(**{name: parse_value(name, saved[name]) for name in _SAVED})
        return None

    def save(self, root: Folder) -> None:
        saved = {name: getattr(self, name) for name in _SAVED}
        root.replace(FILE_NAME, [json.dumps(saved).encode()], 0o600)

    def under(self, settings: Settings) -> "Bounds":
        """Apply the settings to these defaults. Whoever sets a retention expects all of it."""
        max_disk = 0 if settings.retention else self.max_disk
        sessions, archives = settings.bounded_sessions, settings.max_job_archives
        return Bounds(
            max_disk if settings.max_disk is None else settings.max_disk,
            self.bounded_sessions if sessions is None else sessions,
            self.max_job_archives if archives is None else archives,
            settings.retention,
        )

    @property
    def expires(self) -> bool:
        """Whether anything in the store can expire."""
        return bool(self.retention or self.max_disk)

    def covers(self, saved_session: str) -> bool:
        return self.expires and any(fnmatchcase(saved_session, g) for g in self.bounded_sessions)


def how_to_opt_in(settings: Settings) -> str | None:
    """Say what a store without defaults lacks, unless the site has decided each of them."""
    offers = {
        f'max_disk = "{format_size(_MAX_DISK)}"': settings.retention or settings.max_disk,
        f'bounded_sessions = ["{_NIGHTLY_SESSIONS}"]': settings.bounded_sessions,
        f'max_job_archives = "{format_size(_MAX_JOB_ARCHIVES)}"': settings.max_job_archives,
    }
    lines = [line for line, given in offers.items() if given is None]
    if not lines:
        return None
    return (
        "this store has no default bounds, since it holds older data; to opt in, put "
        f'{", ".join(lines)} in opctl.toml and run `opctl reload`, or set each to "none"'
    )
