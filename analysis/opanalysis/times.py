"""Parses times as people type them, and formats them for reports."""

import contextlib
import re
from datetime import UTC, date, datetime, time, timedelta

from opcore.errors import UsageError
from opcore.units import SECOND_NS, parse_duration_ns

Time = str | float | datetime | None

_EPOCH = datetime.fromtimestamp(0, UTC)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = re.compile(r"(\d{1,2})(?:[:.](\d\d)(?::(\d\d))?)?\s*(am|pm)?")
_DAY = re.compile(r"\b(?:today|yesterday|\d{4}-\d\d-\d\d|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)\b")
_FILLER = re.compile(r"\b(?:last|at|on|around)\b|,")
_MINUTE, _HOUR, _WHOLE_DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


def parse_time_ns(value: str | float | datetime, now: datetime | None = None) -> int:
    """Return nanoseconds since 1970. A time without a zone is local; a number is in seconds."""
    return parse_period_ns(value, now)[0]


def parse_period_ns(value: str | float | datetime, now: datetime | None = None) -> tuple[int, int]:
    """Return the start and end of the day, hour or minute that is named, or of an instant."""
    try:
        if isinstance(value, int | float):
            return round(value * SECOND_NS), round(value * SECOND_NS) + 1
        moment = value if isinstance(value, datetime) else _parse(value, now or datetime.now())
        if moment is not None:
            length = _length_of(value, moment) if isinstance(value, str) else timedelta()
            return _nanoseconds(moment), max(
                _nanoseconds(moment + length), _nanoseconds(moment) + 1
            )
    except (ValueError, OverflowError, OSError):
        pass
    raise UsageError(
        f"cannot read the time {value!r}",
        hint="write it like 2h, yesterday, 03:00, 'tuesday 3am', 2026-03-01 or 2026-03-01T03:00Z",
    )


def parse_span_ns(since: Time, until: Time, at: Time = None) -> tuple[int | None, int | None]:
    """Return the time range of --since, --until and --at. An open end is None."""
    if at is not None:
        if since is not None or until is not None:
            raise UsageError("--at does not go with --since or --until", hint="leave one out")
        return parse_period_ns(at)
    since_ns, until_ns = (None if end is None else parse_time_ns(end) for end in (since, until))
    if since_ns is not None and until_ns is not None and since_ns >= until_ns:
        raise UsageError(f"the start, {since}, is not before the end, {until}", hint="swap them")
    return since_ns, until_ns


def _nanoseconds(moment: datetime) -> int:
    return (moment.astimezone() - _EPOCH) // timedelta(microseconds=1) * 1000


def _length_of(typed: str, moment: datetime) -> timedelta:
    if _DAY.fullmatch(_FILLER.sub("", typed.lower()).strip()):
        return _WHOLE_DAY
    if moment.second or moment.microsecond or typed.strip().startswith("@"):
        return timedelta()
    return _MINUTE if moment.minute else _HOUR


def _parse(typed: str, now: datetime) -> datetime | None:
    text = typed.strip().lower()
    if text == "now":
        return now
    if text.startswith("@"):
        return datetime.fromtimestamp(float(text[1:]), UTC)
    if re.match(r"\d{4}-\d\d-\d\d|\d{8}t", text):
        with contextlib.suppress(ValueError):
            iso = re.sub(r"\s*(utc|gmt)$", "z", text)
            return datetime.fromisoformat(re.sub(r"\s+([+-])", r"\1", iso).upper())
    if ago := re.fullmatch(r"-?((?:[\d.]+\s*[a-z]+\s*)+?)(?:ago)?", text):
        with contextlib.suppress(UsageError):
            parts = re.findall(r"[\d.]+\s*[a-z]+", ago[1].removesuffix("ago"))
            # In UTC, so that "2h" is two hours across a change of summer time too.
            length = timedelta(microseconds=sum(map(parse_duration_ns, parts)) // 1000)
            return now.astimezone(UTC) - length
    text = re.sub(r"([ap])\.m\.?", r"\1m", _FILLER.sub(" ", text))
    text = text.replace("noon", "12pm").replace("midnight", "12am")
    day, clock = _DAY.search(text), _DAY.sub("", text, count=1).strip()
    return _most_recent(day[0] if day else None, clock, now) if day or clock else None


def _most_recent(day: str | None, clock: str | None, now: datetime) -> datetime | None:
    """Return the time that a day and a clock time name. A bare one means its last occurrence."""
    at = time()
    if clock:
        match = _CLOCK.fullmatch(clock)
        if not match or not (match[2] or match[4]) or (match[4] and not 1 <= int(match[1]) <= 12):
            return None
        hour = int(match[1]) % 12 + 12 * (match[4] == "pm") if match[4] else int(match[1])
        at = time(hour, int(match[2] or 0), int(match[3] or 0))
    today = datetime.combine(now.date(), at, now.tzinfo)
    if day is None:
        return today - timedelta(days=today > now)
    if day in ("today", "yesterday"):
        return today - timedelta(days=day == "yesterday")
    if day[0].isdigit():
        return datetime.combine(date.fromisoformat(day), at, now.tzinfo)
    for number, name in enumerate(_WEEKDAYS):
        if name.startswith(day):
            return today - timedelta(days=(now.weekday() - number) % 7 or 7)
    return None


def _moment(time_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_ns // 1000)


def format_utc(time_ns: int) -> str:
    """Format a time as ISO 8601 to the second, for JSON."""
    return _moment(time_ns).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_local(time_ns: int | str) -> str:
    """Format a time in the local zone, for people. It also takes the result of `format_utc`."""
    moment = datetime.fromisoformat(time_ns) if isinstance(time_ns, str) else _moment(time_ns)
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def format_length(length_ns: int) -> str:
    """Format a duration in its two largest units, such as 2h30m."""
    seconds = max(round(length_ns / SECOND_NS), 1)
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds % 60, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)
