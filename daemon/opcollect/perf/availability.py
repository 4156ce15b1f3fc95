"""Tries named events on the kernel, to list which can be sampled and which only counted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from opcollect.events import catalog, libpfm, lookup
from opcollect.events.catalog import Listing
from opcollect.events.event import SOFTWARE, Event, parse_event
from opcollect.perf import isolation, probes
from opcore.errors import OpctlError, UsageError

# Any rate that the kernel accepts will do to try an event.
PROBE_FREQUENCY = 99


class Availability(NamedTuple):
    """`refusal` says why the event cannot even be counted. It is None if it can."""

    listing: Listing
    can_sample: bool
    refusal: str | None = None


class EventList(NamedTuple):
    """`default` is what is sampled if no event is named. `notes` are for the user."""

    default: Event
    events: list[Availability]
    notes: list[str]


def try_events(words: Sequence[str] = ()) -> EventList:
    """Try each event that has all of these words in its name, description or masks."""
    chosen = [listing for listing in catalog.listings() if listing.matches(words)]
    if not chosen:
        wanted = " ".join(words)
        raise UsageError(f"no event matches {wanted!r}", hint=lookup.unknown(wanted).hint)
    default = probes.as_permitted(isolation.default_event(PROBE_FREQUENCY))
    has_interrupt = not probes.default_event(PROBE_FREQUENCY).is_clock
    events = [_try(listing, has_interrupt) for listing in chosen]
    notes = [default.note, None if libpfm.load() else lookup.INSTALL_LIBPFM]
    return EventList(default, events, list(filter(None, notes)))


def _try(listing: Listing, has_interrupt: bool) -> Availability:
    try:
        event = probes.as_permitted(_event_of(listing))
    except OpctlError as error:
        return Availability(listing, False, error.message)
    counted = replace(event, attributes=replace(event.attributes, period=0, frequency=0))
    if refusal := probes.refusal_of(counted):
        return Availability(listing, False, f"the kernel said: {refusal.strerror}")
    # Some hypervisors let every hardware event open for sampling, and never interrupt.
    interrupts = has_interrupt or event.attributes.type == SOFTWARE
    return Availability(listing, interrupts and probes.refusal_of(event) is None)


def _event_of(listing: Listing) -> Event:
    """Return the event with its default mask or, where it has none, with the first that encodes."""
    errors = []
    for spec in [listing.name, *(f"{listing.name}.{mask.name}" for mask in listing.masks)]:
        try:
            return parse_event(spec, PROBE_FREQUENCY)
        except UsageError as error:
            errors.append(error)
    raise errors[0]
