"""The events whose counts are times."""


def counts_nanoseconds(event: str) -> bool:
    return event.partition(":")[0] in ("cpu-clock", "task-clock")
