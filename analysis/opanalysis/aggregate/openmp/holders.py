"""Finds the function that holds a region, where no stack has it.

A function that ends with a region jumps to the runtime, and so leaves no frame. The region's name
tells it, or else the instruction that called it does.
"""

from collections.abc import Callable, Collection, Iterable

from opanalysis.aggregate.openmp.chains import Caller
from opanalysis.aggregate.openmp.runtime import Symbols, holder_name, is_fork, is_outlined
from opanalysis.symbols.branches import branches, called_from, jump_targets
from opcore.model.frames import Frame
from opcore.model.images import Image
from opcore.symboltable import Symbol

_STUB = "@plt"


def named_holder(symbols: Symbols, body: Frame) -> Caller | None:
    """Return the function that a region is named after, if the image has just one of that name."""
    return _by_name(symbols, body, holder_name(symbols.name(body)) or "")


def missing_holder(symbols: Symbols, site: Frame, bodies: Collection[Frame]) -> Caller | None:
    """Return the function that was called from `site` and jumped to the runtime, if any did.

    `bodies` are the regions and tasks that the runtime then ran.
    """
    image, offset = site
    if not isinstance(image, Image) or not image.kind.is_file:
        return None
    body = next(iter(bodies))
    is_one_image = all(one[0] == body[0] for one in bodies)
    names = {holder_name(symbols.name(one)) or "" for one in bodies}
    name = names.pop() if is_one_image and len(names) == 1 else ""
    # Clones and nested regions have their holder's name before the first dot.
    if name and image == body[0] and symbols.name(site).split(".")[0] == name.split(".")[0]:
        return None
    namer = symbols.namer(image)
    call = called_from(namer, offset)
    callee = namer.symbol_at(call.target) if call and call.target is not None else None
    called = None
    if callee is None:
        # Within one image, the holder may be inlined at the site, which debug data would show.
        if image == body[0] and not (call.is_computed if call else not namer.may_have_lines):
            return None
    elif is_fork(callee.name):
        return None
    elif callee.name.endswith(_STUB):
        called = _by_name(symbols, body, callee.name.removesuffix(_STUB)) if is_one_image else None
    elif callee.name or _calls_in(symbols, image, callee, is_fork):
        called = _caller(symbols, image, callee)
    else:
        return None  # It may be a stub that has no name.
    if called and called.has_call_site:
        return called
    named = _by_name(symbols, body, name)
    return named if named and not _only_makes_tasks(symbols, named) else called


def ends_several_regions(symbols: Symbols, body: Frame, sites: Iterable[Frame]) -> bool:
    """Whether what the runtime seems to call is a function that several regions may jump to.

    A worker's stack then does not tell its region. Those are sought in the images of the `sites`.
    """
    name = symbols.name(body)
    if not name or is_outlined(name):
        return False
    regions = 0
    for image in {code for code, _ in sites if isinstance(code, Image) and code.kind.is_file}:
        namer = symbols.namer(image)
        starts = {one.start for raw in (name, name + _STUB) for one in namer.symbols_named(raw)}
        for region in namer.symbols_matching(".", is_outlined):
            targets = jump_targets(namer, region)
            regions += targets is None or not targets.isdisjoint(starts)
    return regions > 1


def _only_makes_tasks(symbols: Symbols, caller: Caller) -> bool:
    """Whether a function holds tasks and no region. GCC names the two alike."""
    image, function = caller.code, symbols.at((caller.code, min(caller.offsets)))
    if not (function and isinstance(image, Image)) or _calls_in(symbols, image, function, is_fork):
        return False
    return bool(_calls_in(symbols, image, function, lambda name: name.startswith("GOMP_task")))


def _by_name(symbols: Symbols, body: Frame, name: str) -> Caller | None:
    image = body[0]
    if not (name and isinstance(image, Image)):
        return None
    found = symbols.namer(image).symbols_named(name)
    return _caller(symbols, image, found[0]) if len(found) == 1 else None


def _caller(symbols: Symbols, image: Image, holder: Symbol) -> Caller | None:
    """Return a holder, with its call site if it enters the runtime from one place alone."""
    forks = _calls_in(symbols, image, holder, is_fork)
    offset = symbols.namer(image).offset_of(forks[0] if len(forks) == 1 else holder.start)
    return None if offset is None else Caller(image, frozenset([offset]), len(forks) == 1)


def _calls_in(
    symbols: Symbols, image: Image, function: Symbol, is_wanted: Callable[[str], bool]
) -> list[int]:
    """Return the ELF addresses at which a function calls or jumps to one with a wanted name."""
    namer = symbols.namer(image)
    return [
        address
        for address, target in branches(namer, function)
        if (callee := namer.symbol_at(target)) and callee.start == target and is_wanted(callee.name)
    ]
