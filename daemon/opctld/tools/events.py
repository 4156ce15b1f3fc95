"""Serves `opctl events`: tries each named event on the kernel."""

from dataclasses import replace

from opcollect.events import catalog, libpfm, lookup
from opcollect.events.event import SOFTWARE, Event, parse_event
from opcollect.perf import probes
from opcore.errors import OpctlError, UsageError
from opctld.tools.serving import Message, serve

_FREQUENCY = 99


def answer(request: Message) -> Message:
    words = request["words"]
    chosen = [listing for listing in catalog.listings() if listing.matches(words)]
    if not chosen:
        wanted = " ".join(words)
        raise UsageError(f"no event matches {wanted!r}", hint=lookup.unknown(wanted).hint)
    default = probes.as_permitted(probes.default_event(_FREQUENCY))
    rows = [_row(listing, has_interrupt=not default.is_clock) for listing in chosen]
    shown = [row for row in rows if row["count"] or request["all"]]
    return {
        "default": default.name,
        "events": shown,
        "hidden": len(rows) - len(shown),
        "notes": list(filter(None, [default.note, not libpfm.load() and lookup.INSTALL_LIBPFM])),
    }


def _row(listing: catalog.Listing, has_interrupt: bool) -> Message:
    can_sample = False
    try:
        event = probes.as_permitted(_event_of(listing))
    except OpctlError as error:
        reason: str | None = error.message
    else:
        counted = replace(event, attributes=replace(event.attributes, period=0, frequency=0))
        refusal = probes.refusal_of(counted)
        reason = f"the kernel said: {refusal.strerror}" if refusal else None
        # Some hypervisors let every hardware event open for sampling, and never interrupt.
        if not refusal and (has_interrupt or event.attributes.type == SOFTWARE):
            can_sample = probes.refusal_of(event) is None
    return describe(listing) | {"sample": can_sample, "count": reason is None, "reason": reason}


def describe(listing: catalog.Listing) -> Message:
    return {
        **listing._asdict(),
        "masks": [
            {"name": name, "value": value, "description": description}
            for name, value, description in listing.masks
        ],
    }


def _event_of(listing: catalog.Listing) -> Event:
    """The event with its default mask or, where it has none, with the first that encodes."""
    errors = []
    for spec in [listing.name, *(f"{listing.name}.{name}" for name, _, _ in listing.masks)]:
        try:
            return parse_event(spec, _FREQUENCY)
        except UsageError as error:
            errors.append(error)
    raise errors[0]


if __name__ == "__main__":
    serve(answer)
