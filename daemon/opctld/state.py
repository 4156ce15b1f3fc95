"""The options given since the last shutdown, saved so that they outlast a crash."""

import contextlib
import json
from dataclasses import asdict, dataclass, field, replace

from opcollect import procfs
from opcore.errors import OpctlError, UsageError
from opcore.locations import STATE_FILE
from opcore.proc import status_fields
from opcore.settings import Settings
from opcore.store.folder import Folder


@dataclass(frozen=True)
class State:
    """What `start` has been given: a config, and the options that override it.

    `config` is the content of a file given with --config. None means the default file.
    """

    config: dict[str, object] | None = None
    options: dict[str, object] = field(default_factory=dict)
    # When each pid of the filter started, so that a later owner of the number is not taken for it.
    pid_starts: dict[str, str] = field(default_factory=dict)

    def settings(self, default_config: dict[str, object]) -> Settings:
        config = default_config if self.config is None else self.config
        return Settings.parse(config | self.options)

    def overridden(self, config: dict[str, object]) -> list[str]:
        """Return the names of the settings in a default config file that do not take effect."""
        wanted, actual = Settings.parse(config), self.settings(config)
        return [name for name in config if getattr(wanted, name) != getattr(actual, name)]

    def with_pids(self, pids: tuple[int, ...]) -> "State":
        """Return the state with the start times of these processes, which must be running."""
        starts = {}
        for pid in pids:
            try:
                starts[str(pid)] = procfs.read_birth(pid)
                process = int(status_fields(pid)[b"Tgid"][0])
            except OSError:
                raise UsageError(
                    f"pid: there is no process {pid}", hint="give the pid of a running process"
                ) from None
            if process != pid:
                raise UsageError(f"pid: {pid} is a thread", hint=f"give its process, {process}")
        return replace(self, pid_starts=starts)

    def living_pids(self) -> list[int]:
        """Return the pids of the filter whose processes are still running."""
        living = []
        for pid, started in self.pid_starts.items():
            with contextlib.suppress(OSError):
                if procfs.read_birth(int(pid)) == started:
                    living.append(int(pid))
        return living

    def save(self, root: Folder) -> None:
        root.replace(STATE_FILE, [json.dumps(asdict(self)).encode()], 0o600)

    @classmethod
    def load(cls, root: Folder) -> "State":
        if not root.has(STATE_FILE):
            return cls()
        data = root.read(STATE_FILE)
        try:
            saved = json.loads(data)
            state = cls(saved["config"], saved["options"], saved["pid_starts"])
            state.settings({})
            state.living_pids()
        except (ValueError, KeyError, TypeError, AttributeError, OpctlError) as error:
            # Starting without them could sample what a filter was meant to leave out.
            raise OpctlError(
                f"the saved options in {root.path}/{STATE_FILE} are damaged",
                hint="run `opctl shutdown` to forget them, then start again",
            ) from error
        return state
