class Ring:
    """Maps `size` bytes of a perf event's descriptor, or reads a buffer with the same layout.

    The other arguments describe its samples; `period` is 0 if each carries its own. They have
    call chains if there is a `max_chain`, and copies of the stack if there is an `architecture`.
    The mapping, which keeps the kernel's event alive, lasts as long as the object.
    """

    def __init__(
        self,
        source: int | bytearray,
        *,
        size: int = 0,
        event: int = 0,
        cpu: int = 0,
        period: int = 0,
        has_cgroup: bool = False,
        max_chain: int = 0,
        architecture: int | None = None,
        has_raw_data: bool = False,
    ) -> None: ...
    def expect_multiplexing(
        self, *, is_of_whole_cpu: bool = True, counts_cycles: bool = False, clock: int = -1
    ) -> None:
        """Have the drain scale the samples while their event shares a counter.

        An event that follows tasks needs a `clock`: a software event of the same tasks and CPU.
        Both must then read with their times, and stay open while the drain has the ring.
        """

    @property
    def lost(self) -> int:
        """The samples that LOST records in this ring have reported."""

    @property
    def was_full(self) -> bool:
        """Whether this sample ring has ever had no room for another sample."""
