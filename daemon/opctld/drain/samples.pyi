from collections.abc import Iterable

class Samples:
    def configure(
        self,
        *,
        dependents: str = "kernel",
        separate: Iterable[str] = (),
        slice_ns: int = ...,
        pid_zero_is_foreign: bool = False,
    ) -> None:
        """Inside a PID namespace, pid 0 is foreign: it stands for every task outside."""
