"""The direct callers and callees of functions, from stacks and from imported arcs."""

from collections.abc import Iterator

from opanalysis.aggregate import (
    NO_PARENT,
    CallTree,
    Detail,
    Frame,
    FrameTable,
    Globs,
    SymbolFilter,
    base_names,
    warnings_on_workers,
)
from opanalysis.dataset import Dataset
from opanalysis.reports.rows import Hidden, Report, Row, Total, identity, warnings_about
from opcore.errors import OpctlError, UsageError
from opcore.text import nearest

RELATIONS = {"callers": "caller", "callees": "callee"}


def calls_report(
    profile: Dataset,
    symbol: Globs,
    *,
    threshold: float = 0,
    limit: int | None = None,
    inline: bool = True,
) -> Report:
    """Return the report. `threshold` and `limit` trim each function's callers and callees."""
    profile.require_loaded(["symbol"])
    profile.require_stacks(or_arcs=True)
    if not (symbol and (matches := SymbolFilter(symbol))):
        raise UsageError("no function is named", hint="give a name or a glob, such as '*'")
    context = profile.context()
    detail = Detail.FUNCTION | Detail.INLINED if inline else Detail.FUNCTION
    table = FrameTable(profile, detail, callers=True)
    hidden = Hidden()
    rows: list[Row] = []
    for event in context["events"]:
        tree = CallTree(table, event["name"])
        tree.add(profile.series)
        total = Total(event["name"], event["events"])
        for row in sorted(_functions(tree, matches, total), key=_largest_first):
            for relation in RELATIONS:
                row[relation] = _trimmed(row[relation], threshold, limit, total, hidden)
            rows.append(row)
    if profile.sampled_events() and not rows:
        wanted = [symbol] if isinstance(symbol, str) else list(symbol)
        known = {base_names(frame.function)[1] for frame in table.frames}
        raise OpctlError(
            f"no stack has a function that matches {' or '.join(wanted)}",
            hint=nearest(wanted[0], sorted(known)) or "`opctl report -l` lists the functions",
        )
    related = (call for row in rows for relation in RELATIONS for call in row[relation])
    warnings = warnings_about(profile, (row["image"] for row in (*rows, *related)))
    return context | {
        "why_empty": profile.why_empty,
        "hidden": hidden.by_option(),
        "warnings": warnings + warnings_on_workers(profile),
        "rows": rows,
    }


def flattened(rows: list[Row]) -> Iterator[Row]:
    """Yield each function's row and then one for each call, for a format without nesting."""
    for row in rows:
        of = {"function": row["symbol"], "function_image": row["image"], "event": row["event"]}
        yield row | of | {"relation": "self", "is_inlined": None}
        blank = dict.fromkeys(row)
        for key, relation in RELATIONS.items():
            yield from (blank | call | of | {"relation": relation} for call in row[key])


def _functions(tree: CallTree, matches: SymbolFilter, total: Total) -> Iterator[Row]:
    # A function is one, whether it was inlined or called. That is a property of the call.
    functions = [frame._replace(inlined=False) for frame in tree.frames]
    firsts: dict[Frame, int] = {}
    same = [firsts.setdefault(function, number) for number, function in enumerate(functions)]
    own = {same[number]: [0, 0] for number in set(tree.frame_numbers)}
    for node, samples, events in tree.counted():
        both = own[same[tree.frame_numbers[node]]]
        both[0] += samples
        both[1] += events
    inclusive = tree.frame_totals(lambda _, number: same[number]) if tree.has_stacks else {}
    calls = tree.call_totals(
        lambda caller, callee: (NO_PARENT if caller == NO_PARENT else same[caller], callee)
    )
    for (caller, callee), (samples, events) in tree.arcs.items():
        both = calls.setdefault((same[caller], callee), [0, 0])
        both[0] += samples
        both[1] += events

    rows: dict[int, Row] = {}
    for number in tree.table.matching(
        matches, {*own, *(same[end] for arc in tree.arcs for end in arc)}
    ):
        rows[number] = (
            identity(functions[number])
            | {"event": tree.event}
            | total.cost(own.get(number, [0, 0]))
            | total.cost(inclusive.get(number), "inclusive_")
            | {relation: [] for relation in RELATIONS}
        )
    for (caller, callee), counts in calls.items():
        if caller != NO_PARENT and (caller in rows or same[callee] in rows):
            call = {"is_inlined": tree.frames[callee].inlined} | total.cost(counts)
            if row := rows.get(same[callee]):
                row["callers"].append(identity(functions[caller]) | call)
            if row := rows.get(caller):
                row["callees"].append(identity(functions[callee]) | call)
    yield from rows.values()


def _largest_first(row: Row) -> tuple[object, ...]:
    size = row.get("inclusive_events") or row["events"]
    return -size, row["symbol"], row["image"], row["build"] or ""


def _trimmed(
    calls: list[Row], threshold: float, limit: int | None, total: Total, hidden: Hidden
) -> list[Row]:
    shown: list[Row] = []
    for call in sorted(calls, key=_largest_first):
        if call["percent"] < threshold or len(shown) == limit:
            option = "threshold" if call["percent"] < threshold else "limit"
            hidden.add(option, total, call["samples"], call["events"], rows=1)
        else:
            shown.append(call)
    return shown
