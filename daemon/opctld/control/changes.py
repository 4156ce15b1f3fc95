"""Which changes of the settings cannot be applied to events that are already open."""

from opcore.settings import Settings


def need_new_events(before: Settings, after: Settings) -> bool:
    return _sampled_side(before) != _sampled_side(after)


def need_new_counters(before: Settings, after: Settings) -> bool:
    return _counted_side(before) != _counted_side(after)


def _sampled_side(settings: Settings) -> tuple[object, ...]:
    return (
        settings.event,
        bool(settings.count),
        settings.frequency,
        settings.cgroup,
        settings.cpu,
        settings.buffer_size,
        settings.callgraph,
        settings.stack_size,
        settings.stack_depth,
        settings.max_overhead,
    )


def _counted_side(settings: Settings) -> tuple[object, ...]:
    return settings.count, settings.image, settings.pid, settings.cgroup, settings.cpu
