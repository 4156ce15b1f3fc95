"""The options that say where binaries and debug files are."""

import os
import stat
from typing import NamedTuple

from opanalysis.paths import Path, Paths, listed
from opcore.errors import OpctlError


class Search(NamedTuple):
    """Each field is the option of the same name."""

    image_path: tuple[str, ...] = ()
    debug_file: tuple[str, ...] = ()
    debug_dir: tuple[str, ...] = ()
    root: str | None = None
    vmlinux: str | None = None
    guest_kallsyms: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        image_path: Paths,
        debug_file: Paths,
        debug_dir: Paths,
        root: Path | None,
        vmlinux: Path | None,
        guest_kallsyms: Paths = None,
    ) -> "Search":
        return cls(
            _absolute(image_path),
            _absolute(debug_file),
            _absolute(debug_dir),
            None if root is None else os.path.abspath(root),
            None if vmlinux is None else os.path.abspath(vmlinux),
            tuple(os.fspath(given) for given in listed(guest_kallsyms)),
        )

    def explicit_files(self) -> dict[str, str]:
        """Map each file that the user gave to the option that gave it."""
        given = dict.fromkeys(self.debug_file, "--debug-file")
        return given | {self.vmlinux: "--vmlinux"} if self.vmlinux else given

    def validate(self) -> None:
        """Raise OpctlError for a bad path, which would pass for a place where nothing was found."""
        for path, option in self.explicit_files().items():
            if stat.S_ISDIR(mode := _mode_of(option, path)):
                raise OpctlError(
                    f"{option} {path} is a folder", hint="give one file, or use --debug-dir"
                )
            if not stat.S_ISREG(mode):
                raise OpctlError(
                    f"{option} {path} is not a regular file", hint="save it to a file first"
                )
        for option, paths in (
            ("--image-path", self.image_path),
            ("--debug-dir", self.debug_dir),
            ("--root", [self.root] if self.root else []),
        ):
            for path in paths:
                if not stat.S_ISDIR(_mode_of(option, path)):
                    raise OpctlError(
                        f"{option} {path} is not a folder",
                        hint="give the folder that holds it, or use --debug-file",
                    )


def _mode_of(option: str, path: str) -> int:
    try:
        return os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        raise OpctlError(
            f"{option} {path} does not exist", hint="check the path, or leave the option out"
        ) from None
    except OSError as error:
        raise OpctlError(
            f"{option} {path} cannot be reached: {error.strerror}",
            hint="copy it to a place that you can read",
        ) from error


def _absolute(given: Paths) -> tuple[str, ...]:
    return tuple(os.path.abspath(path) for path in listed(given))
