"""Every event that has a name here, whether or not it opens."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opcollect.events import generic, libpfm, specific, sysfs
from opcollect.events.codes import SOFTWARE


class UnitMask(NamedTuple):
    name: str
    value: int
    description: str


class Listing(NamedTuple):
    """A named event. `name` is as --event takes it, and `source` is where the name comes from."""

    name: str
    source: str
    description: str
    aliases: tuple[str, ...] = ()
    masks: tuple[UnitMask, ...] = ()
    scale: float | None = None
    unit: str | None = None

    def matches(self, words: Sequence[str]) -> bool:
        """Whether each word is somewhere in it, in any letter case."""
        masks = [f"{self.name}.{name} {description}" for name, _, description in self.masks]
        text = " ".join([self.name, self.source, self.description, *self.aliases, *masks]).lower()
        return all(word.lower() in text for word in words)


def listings() -> Iterator[Listing]:
    aliases = generic.ALIASES | {alias.upper(): name for alias, name in generic.PORTABLE.items()}
    for event in generic.EVENTS:
        yield Listing(
            event.name,
            "software" if event.type == SOFTWARE else "hardware",
            event.description,
            tuple(alias for alias, name in aliases.items() if name == event.name),
        )
    for pmu in sysfs.pmus():
        for name, terms in pmu.events().items():
            factor, unit = pmu.scale_of([name]) or (None, None)
            description = f"The kernel's name for {terms}" + (f", in {unit}" if unit else "")
            yield Listing(f"{pmu.name}/{name}/", "sysfs", description, scale=factor, unit=unit)
    if library := libpfm.load():
        for entry in library.entries():
            is_first = library.find(entry.name) == entry and not generic.find(entry.name.lower())
            yield Listing(
                entry.name if is_first else f"{entry.pmu.name}::{entry.name}",
                entry.pmu.name,
                entry.description,
                masks=tuple(
                    UnitMask(mask.name, specific.mask_value(entry, mask.code), mask.description)
                    for mask in entry.masks
                ),
            )
