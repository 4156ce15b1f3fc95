from opcollect.bpf.syscall import Map

class PublishedMappings:
    count: int
    """The number of processes that the map holds."""

    def use_map(self, map: Map, capacity: int) -> None:
        """Begin to publish. It is called at most once."""
