"""What a profile is made of: histograms, each with everything that was recorded about it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.schedulers import step_of
from opcore.store.layout import CURRENT


class Series(NamedTuple):
    """One histogram, with what was recorded about it.

    `store` is the session directory that holds the kept files of `image`.
    `names` holds the symbols of JIT code, which belong to one process and not to the image.
    `session` is the folder of its journal below `samples/`: a session, or a part of one.
    `sequence` is the number of the flush that wrote it.
    `job_name` is what reports call its job, if that is not the ID in `key`.
    """

    store: str
    host: str | None
    owner: int | None
    image: Image
    start_ns: int
    duration_ns: int
    key: Key
    histogram: Histogram
    names: Mapping[int, str] = MappingProxyType({})
    session: str = CURRENT
    sequence: int = 0
    job_name: str | None = None

    @property
    def job(self) -> str | None:
        return self.job_name or self.key.job

    @property
    def step(self) -> str | None:
        """The step of its job, such as `0` or `batch`."""
        return step_of(self.key.cgroup) if self.key.job and self.key.cgroup else None

    def without_script(self) -> "Series":
        return self._replace(key=self.key._replace(script=None)) if self.key.script else self
