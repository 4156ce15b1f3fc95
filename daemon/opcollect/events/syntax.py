"""Takes an event apart as people write it, without looking any name up."""

import re
from typing import NamedTuple

from opcore.errors import UsageError
from opcore.text import split_events

# Root reads these for members of the group opctl, and hands the words on to a C library.
MAX_LENGTH = 255
_WORD = r"[a-z0-9_][a-z0-9_-]*"
_NUMBER = r"(?:0x[0-9a-f]{1,16}|[0-9]{1,20})"
_TERM = rf"{_WORD}(?:\.{_WORD})*(?:={_NUMBER})?"
_WITH_TERMS = rf"({_WORD})/({_TERM}(?:, ?{_TERM})*)/:?(.*)"
_NAMED = rf"((?:{_WORD}::)?{_WORD})(?:[.:](.+))?"
_MODES = {"u": "u", "k": "k", "uk": "", "ku": ""}
_PRECISIONS = {"imprecise": 0, "p": 1, "pp": 2, "ppp": 3}
_MODE_OF_FLAGS = {("1", "1"): "", ("0", "1"): "u", ("1", "0"): "k"}
_MAX_PERIOD = 2**63 - 1


class Spec(NamedTuple):
    """An event's parts, in lower case. With `terms`, `name` is a PMU's. Numeric masks are hex."""

    name: str
    terms: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    period: int = 0
    mode: str = ""
    precise: int | None = None


def members_of(text: str) -> list[str]:
    """Return the events of a group in braces, each with the suffixes that follow the group."""
    match = re.fullmatch(r"\{([^{}]+)\}(:[^{}]+)?", text.strip())
    refusal = f"cannot read the group {text[:MAX_LENGTH]!r}"
    members = [member.strip() for member in split_events(match[1])] if match else []
    if not (match and all(members)):
        raise UsageError(
            refusal, hint="write '{NAME,NAME}[:SUFFIX]', in quotes, since a shell expands braces"
        )
    suffixes = match[2] or ""
    for member in members:
        own = parse(member)
        # A second period would pass for a mask, as in OProfile's form.
        if twice := _given_in(own) & _given_in(parse(own.name + suffixes)):
            raise UsageError(
                f"{refusal}: {member} has a {min(twice)} of its own",
                hint="give it either to the members or after the braces",
            )
    return [member + suffixes for member in members]


def _given_in(spec: Spec) -> set[str]:
    parts = {"period": spec.period, "mode": spec.mode, "precision": spec.precise is not None}
    return {name for name, is_given in parts.items() if is_given}


def number_of(word: str) -> int | None:
    if not re.fullmatch(_NUMBER, word):
        return None
    return int(word, 16 if word.startswith("0x") else 10)


def parse(text: str) -> Spec:
    if len(text) > MAX_LENGTH:
        raise UsageError(
            f"the event {text[:40]!r}... is too long", hint=f"use at most {MAX_LENGTH} characters"
        )
    if re.search(r"[:/][uk]*P[uk]*(?![^:])", text.strip()):  # In lower case it is the lowest level.
        raise UsageError(
            f"cannot read the event {text!r}: perf's :P is not taken",
            hint="leave it out, and the event gets the best level that suits it; "
            "or give :p, :pp or :ppp",
        )
    lowered = text.strip().lower() if text.isascii() else ""
    if match := re.fullmatch(_WITH_TERMS, lowered):
        spec = Spec(match[1], terms=tuple(re.split(", ?", match[2])))
        suffixes = f":{match[3]}" if match[3] else ""
    elif match := re.fullmatch(_NAMED, lowered):
        spec, suffixes = Spec(match[1]), lowered[match.end(1) :]
    else:
        raise unreadable(text)
    suffixes, precise = _without_precision(suffixes, text)
    words = re.split("[.:]", suffixes)[1:]
    return _with_words(spec, _from_oprofile(words, text), text)._replace(precise=precise)


def _without_precision(suffixes: str, text: str) -> tuple[str, int | None]:
    """Take :p, :pp, :ppp or :imprecise out. As in perf, the first three may adjoin :u and :k."""
    found = list(re.finditer(r":(?:imprecise|([uk]*)p+([uk]*))(?![^:])", suffixes))
    if not found:
        return suffixes, None
    first = found[0]
    precise = _PRECISIONS.get(first[0].strip(":uk"))
    if found[1:] or precise is None:
        raise unreadable(text, "the precision is one of :p, :pp, :ppp and :imprecise")
    mode = "".join(first.groups(""))
    return suffixes[: first.start()] + f":{mode}" * bool(mode) + suffixes[first.end() :], precise


def unreadable(text: str, reason: str = "") -> UsageError:
    return UsageError(
        f"cannot read the event {text!r}" + (f": {reason}" if reason else ""),
        hint="write NAME[:PERIOD][:u|:k], NAME.MASK, rHEX, PMU/TERM=VALUE,.../ "
        "or NAME:COUNT:MASK:KERNEL:USER",
    )


def _from_oprofile(words: list[str], text: str) -> list[str]:
    """Rewrite COUNT:MASK[:KERNEL[:USER]], whose fields go by position, as words in any order."""
    start = next((index for index, word in enumerate(words) if word.isdigit()), len(words))
    if len(words) - start < 2:
        return words
    count, mask, *flags = words[start:]
    if len(flags) > 2 or not set(flags) <= {"0", "1"} or mask in _MODES:
        return words
    kernel, user, *_ = *flags, "1", "1"
    if (kernel, user) not in _MODE_OF_FLAGS:
        raise unreadable(text, "KERNEL and USER are both 0, which leaves nothing")
    if (number := number_of(mask)) is not None:
        mask = hex(number)
    return [*words[:start], count, *filter(None, [mask, _MODE_OF_FLAGS[kernel, user]])]


def _with_words(spec: Spec, words: list[str], text: str) -> Spec:
    if not all(re.fullmatch(_TERM, word) for word in words):
        raise unreadable(text)
    period_terms = [term for term in spec.terms if term.startswith("period=")]
    periods = [number_of(term.removeprefix("period=")) or 0 for term in period_terms]
    periods += [int(word) for word in words if word.isdigit()]
    modes = [_MODES[word] for word in words if word in _MODES]
    terms = tuple(term for term in spec.terms if term not in period_terms)
    if periods[1:] or modes[1:] or (spec.terms and not terms):
        raise unreadable(text)
    if periods and not 0 < periods[0] <= _MAX_PERIOD:
        raise unreadable(text, "the period must be above 0 and below 2^63")
    masks = [word for word in words if not word.isdigit() and word not in _MODES]
    return Spec(
        spec.name,
        terms,
        tuple(mask if (number := number_of(mask)) is None else hex(number) for mask in masks),
        sum(periods),
        "".join(modes),
    )
