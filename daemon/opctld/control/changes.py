"""Tells which changes of the settings need the events to be opened again."""

from opcore.settings import Settings


def need_new_events(before: Settings, after: Settings) -> bool:
    return _sampling_settings(before) != _sampling_settings(after)


def need_new_counters(before: Settings, after: Settings) -> bool:
    return _counting_settings(before) != _counting_settings(after)


def _sampling_settings(settings: Settings) -> tuple[object, ...]:
    return (
        settings.event,
        bool(settings.count),
        settings.frequency,
        settings.cgroup,
        settings.cpu,
        settings.buffer_size,
        settings.callgraph,
        settings.python,
        settings.stack_size,
        settings.stack_depth,
        settings.max_overhead,
    )


def _counting_settings(settings: Settings) -> tuple[object, ...]:
    filters = settings.image, settings.pid, settings.cgroup, settings.cpu
    return settings.count, *filters, settings.job_pattern if settings.count else ()
