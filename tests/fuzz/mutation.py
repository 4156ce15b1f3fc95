"""Changes inputs at random: by bytes, or by values where an input is msgpack."""

import msgpack

_EDGES = [0, 1, 2, 7, 8, 0x7F, 0x80, 0xFF, 4096, 0xFFFF, 2**31, 2**32 - 1, 2**63, 2**64 - 1]
_ODD_VALUES = [
    *_EDGES,
    *(-1, -(2**63), 0.5, 1e308, float("inf"), float("nan"), None, True, False),
    *("", "x", "\0", "/", "..", "[", "*", "9" * 5000, "\N{SUPERSCRIPT TWO}", b"", b"\xff", b"\0"),
    *([], [None], [[]], [1, "x"], {}, {"": {}}, {b"\xff": 1}, msgpack.Timestamp(0)),
]


def mutate(data, random):
    return mutate_values(data, random) if random.random() < 0.7 else mutate_bytes(data, random)


def mutate_bytes(data, random):
    changed = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 4))):
        at, width = random.randint(0, len(changed)), random.choice((1, 2, 4, 8))
        match random.randrange(6):
            case 0:
                changed[at : at + 1] = random.randbytes(1)
            case 1:
                del changed[at : at + random.choice((width, len(changed)))]
            case 2:
                source = random.randint(0, len(changed))
                changed[at:at] = changed[source : source + 8 * width]
            case _:
                at -= at % width
                changed[at : at + width] = random.choice(_EDGES).to_bytes(8, "little")[:width]
    return bytes(changed)


def mutate_values(data, random):
    """Changing bytes seldom leaves valid msgpack, and so seldom reaches the code behind it."""
    try:
        top = [msgpack.unpackb(data)]
    except (ValueError, TypeError, msgpack.UnpackException):
        return mutate_bytes(data, random)
    places = _places(top)
    holder, key = random.choice(places)
    value, dice = holder[key], random.random()
    if isinstance(value, bytes) and dice < 0.6:
        holder[key] = mutate_bytes(value, random)
    elif isinstance(value, int) and dice < 0.5:
        holder[key] = random.choice([*_EDGES, value // 2, value ^ 1 << random.randrange(63)])
    elif holder is not top and dice > 0.9:
        del holder[key]
    elif holder is not top and isinstance(holder, list) and dice > 0.8:
        holder.insert(random.randrange(len(holder)), value)
    else:
        holder[key] = random.choice(_ODD_VALUES)
    try:
        return msgpack.packb(top[0])
    except ValueError:  # It nests deeper than msgpack writes.
        return mutate_bytes(data, random)


def _places(top):
    places, holders = [], [top]
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                holders.append(holder[key])
    return places


def unpacked(data, *kinds):
    """For a target whose input is a list of such rows: the rows that still have that shape."""
    try:
        rows = msgpack.unpackb(data)
    except (ValueError, TypeError, msgpack.UnpackException):
        return []
    return [
        row
        for row in (rows if isinstance(rows, list) else ())
        if isinstance(row, list) and tuple(map(type, row)) == kinds
    ]
