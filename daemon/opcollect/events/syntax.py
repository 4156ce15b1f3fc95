"""Takes an event apart as people write it, without looking any name up."""

import re
from typing import NamedTuple

from opcore.errors import UsageError

# Root reads these for members of the group opctl, and hands the words on to a C library.
MAX_LENGTH = 255
_WORD = r"[a-z0-9_][a-z0-9_-]*"
_NUMBER = r"(?:0x[0-9a-f]{1,16}|[0-9]{1,20})"
_TERM = rf"{_WORD}(?:\.{_WORD})*(?:={_NUMBER})?"
_WITH_TERMS = rf"({_WORD})/({_TERM}(?:, ?{_TERM})*)/:?(.*)"
_NAMED = rf"((?:{_WORD}::)?{_WORD})(?:[.:](.+))?"
_MODES = {"u": "u", "k": "k", "uk": "", "ku": ""}
_MODE_OF_FLAGS = {("1", "1"): "", ("0", "1"): "u", ("1", "0"): "k"}
_MAX_PERIOD = 2**63 - 1


class Spec(NamedTuple):
    """An event's parts, in lower case. With `terms`, `name` is a PMU's. Numeric masks are hex."""

    name: str
    terms: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    period: int = 0
    mode: str = ""


def number_of(word: str) -> int | None:
    if not re.fullmatch(_NUMBER, word):
        return None
    return int(word, 16 if word.startswith("0x") else 10)


def parse(text: str) -> Spec:
    if len(text) > MAX_LENGTH:
        raise UsageError(
            f"the event {text[:40]!r}... is too long", hint=f"use at most {MAX_LENGTH} characters"
        )
    lowered = text.strip().lower() if text.isascii() else ""
    if match := re.fullmatch(_WITH_TERMS, lowered):
        spec = Spec(match[1], terms=tuple(re.split(", ?", match[2])))
        rest = match[3]
    elif match := re.fullmatch(_NAMED, lowered):
        spec, rest = Spec(match[1]), match[2]
    else:
        raise unreadable(text)
    words = re.split("[.:]", rest) if rest else []
    return _with_words(spec, _from_oprofile(words, text), text)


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
