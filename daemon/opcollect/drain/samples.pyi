from collections.abc import Iterable

from opcollect.drain.definitions import Definitions
from opcollect.drain.totals import Totals

class Samples:
    definitions: Definitions
    by_app: Totals
    by_process: Totals

    def configure(
        self,
        *,
        dependents: str = "kernel",
        separate: Iterable[str] = (),
        slice_ns: int = ...,
        pid_zero_is_foreign: bool = False,
    ) -> None:
        """Set how samples are filtered and separated.

        Inside a PID namespace, pid 0 is foreign: it stands for every task outside.
        """
