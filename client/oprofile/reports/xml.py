"""opreport's XML, in schema 3.1. The spacing is OProfile's, which scripts match with patterns."""

import argparse
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from html import escape

from opcore.text import printable
from oprofile.reports.calls import Calls
from oprofile.reports.cells import Cells
from oprofile.reports.functions import Function, Functions
from oprofile.reports.symbols import shown

_OPTIONS = [
    "debug_info",
    "details",
    "exclude_dependent",
    "exclude_symbols",
    "image_path",
    "include_symbols",
    "merge",
]


def _attributes(values: dict[str, object], gap: str = " ") -> str:
    given = ((name, value) for name, value in values.items() if value is not None)
    return gap.join(f'{name}="{escape(printable(str(value)))}"' for name, value in given)


def _element(tag: str, children: Iterable[str], **values: object) -> Iterator[str]:
    yield f"<{tag}  {_attributes(values)}>" if values else f"<{tag}>"
    yield from children
    yield f"</{tag}>"


def _grouped(
    functions: Iterable[Function], key: Callable[[Function], str]
) -> dict[str, list[Function]]:
    groups = defaultdict(list)
    for function in functions:
        groups[key(function)].append(function)
    return groups


class Document:
    """The XML report. Events and CPUs are classes of counts. Tasks are elements."""

    def __init__(self, functions: Functions, arguments: argparse.Namespace) -> None:
        self._given = arguments
        self._columns = functions.columns
        self._calls = Calls(functions) if arguments.callgraph else None
        self._rows = shown(functions, arguments)
        self._events = self._columns.events()
        places = [column.place for column in self._columns.listed]
        events = [column.place[:2] for column in self._events]
        self._class_of = [(events.index(place[:2]), place.cpu) for place in places]
        self._classes = list(dict.fromkeys(self._class_of))
        self._ids: dict[Function, int] = {}
        self._details: dict[Function, list[tuple[int, list[int]]]] = defaultdict(list)

    def lines(self) -> Iterator[str]:
        machine, mhz = self._columns.machine()
        title = " ".join(["opreport", *sys.argv[1:], ""])
        yield '<?xml version="1.0" ?>'
        yield f'<profile  schemaversion="3.1" {_attributes({"cputype": machine.replace("_", "-")})}'
        yield ' processor="generic"'
        if cpus := {cpu for _, cpu in self._classes if cpu is not None}:
            yield f' separatedcpus="{len(cpus)}"'
        yield f' mhz="{mhz:.2f}"'
        yield f" {_attributes({'title': title})}>"
        yield f"<options {_attributes(self._options())}/>"
        yield from _element("setup", self._setup())
        if self._classes[1:]:
            yield from _element("classes", self._class_lines())
        yield ""
        has_processes = any(column.place.tgid is not None for column in self._columns.listed)
        yield from self._processes() if has_processes else self._binaries()
        yield from _element("symboltable", map(self._symbol_data, self._ids))
        if self._given.details:
            yield from _element("detailtable", self._detail_table())
        yield "</profile>"

    def _options(self) -> dict[str, object]:
        values = {name.replace("_", ""): getattr(self._given, name) for name in _OPTIONS}
        return {name: "true" if v is True else ",".join(v) for name, v in values.items() if v}

    def _setup(self) -> Iterator[str]:
        for number, column in enumerate(self._events):
            event, mask = column.place[:2]
            values = {"id": number, "eventname": event, "unitmask": mask}
            yield f"<eventsetup  {_attributes(values | {'setupcount': column.period})}/>"

    def _class_lines(self) -> Iterator[str]:
        for number, (event, cpu) in enumerate(self._classes):
            values = {
                "name": f"c{number}",
                "cpu": cpu,
                "event": event if self._events[1:] else None,
            }
            yield f"<class  {_attributes(dict(values))}/>"

    def _counts(self, parts: Iterable[Cells], columns: list[int]) -> Iterator[str]:
        samples, listed = [0] * len(self._classes), list(parts)
        for column in columns:
            number = self._classes.index(self._class_of[column])
            samples[number] += sum(cells.samples[column] for cells in listed)
        for number, count in enumerate(samples):
            if count or not (number or any(samples)):
                yield f'<count  class="c{number}">' if self._classes[1:] else "<count>"
                yield f"{count}</count>"

    def _binaries(self) -> Iterator[str]:
        columns = list(range(len(self._columns)))
        for app, functions in _grouped(self._rows, lambda function: function.app).items():
            own = [function for function in functions if function.image.path == app]
            others = [function for function in functions if function.image.path != app]
            children = itertools.chain(self._symbols(own, columns), self._modules(others, columns))
            yield from _element("binary", children, name=self._columns.label(app, is_long=True))

    def _processes(self) -> Iterator[str]:
        threads: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, column in enumerate(self._columns.listed):
            pid = column.place.tgid or 0
            threads[pid][column.place.tid or pid].append(number)
        for pid, its_threads in threads.items():
            columns = [number for numbers in its_threads.values() for number in numbers]
            if not (functions := self._sampled_in(columns)):
                continue
            children = list(self._counts((function.cells for function in functions), columns))
            for tid, numbers in its_threads.items():
                if own := self._sampled_in(numbers):
                    counts = self._counts((function.cells for function in own), numbers)
                    children += _element("thread", [*counts, *self._modules(own, numbers)], tid=tid)
            name = self._columns.label(functions[0].app, is_long=True)
            yield from _element("process", children, pid=pid, name=name)

    def _sampled_in(self, columns: list[int]) -> list[Function]:
        return [f for f in self._rows if any(f.cells.samples[column] for column in columns)]

    def _modules(self, functions: list[Function], columns: list[int]) -> Iterator[str]:
        for path, own in _grouped(functions, lambda function: function.image.path).items():
            name = self._columns.label(path, is_long=True)
            yield from _element("module", self._symbols(own, columns), name=name)

    def _symbols(self, functions: list[Function], columns: list[int]) -> Iterator[str]:
        yield from self._counts((function.cells for function in functions), columns)
        for function in sorted(functions, key=lambda function: function.vma):
            values = {"idref": self._id(function)}
            sampled = [a for a, at in function.at.items() if any(at.samples[c] for c in columns)]
            if self._given.details and sampled:
                details = self._details[function]
                values |= {"detaillo": len(details), "detailhi": len(details) + len(sampled) - 1}
                details += [(address, columns) for address in sorted(sampled)]
            children = list(self._counts([function.cells], columns))
            if self._calls:
                callers, callees = self._calls.callers[function], self._calls.callees[function]
                children += _element("callers", self._related(callers, columns))
                own = self._related({function: function.cells}, columns, "true")
                children += _element("callees", [*self._related(callees, columns), *own])
            yield from _element("symbol", children, **values)

    def _related(
        self, counted: dict[Function, Cells], columns: list[int], is_self: str | None = None
    ) -> Iterator[str]:
        for path, functions in _grouped(counted, lambda function: function.image.path).items():
            children = list(self._counts(map(counted.__getitem__, functions), columns))
            for function in functions:
                counts = self._counts([counted[function]], columns)
                children += _element("symbol", counts, idref=self._id(function), self=is_self)
            yield from _element("module", children, name=self._columns.label(path, is_long=True))

    def _id(self, function: Function) -> int:
        function.is_shown = True
        return self._ids.setdefault(function, len(self._ids))

    def _symbol_data(self, function: Function) -> str:
        values: dict[str, object] = {"id": self._ids[function], "name": function.label}
        if self._given.debug_info and function.place:
            values |= {"file": function.place.file, "line": function.place.line}
        values["startingaddr"] = f"{function.vma:08x}"
        return f"<symboldata  {_attributes(values, '  ')}/>"

    def _detail_table(self) -> Iterator[str]:
        for function, details in self._details.items():
            children: list[str] = []
            for number, (address, columns) in enumerate(details):
                distance = address - function.vma
                values: dict[str, object] = {"id": number, "vmaoffset": f"{distance:x}"}
                if self._given.debug_info and (place := function.place_of(address)):
                    is_elsewhere = not function.place or place.file != function.place.file
                    values |= {"file": place.file if is_elsewhere else None, "line": place.line}
                counts = self._counts([function.at[address]], columns)
                children += _element("detaildata", counts, **values)
            yield from _element("symboldetails", children, id=self._ids[function])
