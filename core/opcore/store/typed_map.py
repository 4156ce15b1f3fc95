"""A base for classes that are stored as a msgpack map, with a key for each annotated field."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self, dataclass_transform, get_args, get_origin


@dataclass_transform(kw_only_default=True)
class _Fields:
    """Acts as a dataclass. That module takes a tenth of a short report's time to import."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)


class TypedMap(_Fields):
    """A class's own annotated fields are stored. Those that default to None are optional.

    `unknown` holds the keys of a later opctl, so that a rewrite keeps them. An optional field
    whose stored value has another type goes there too, and reads as None.
    """

    unknown: Mapping[str, Any] = MappingProxyType({})
    _types: ClassVar[dict[str, tuple[Any, ...]]]
    _required: ClassVar[set[str]]

    def __init_subclass__(cls) -> None:
        cls._types = {}
        for name, annotation in cls.__annotations__.items():
            choices = get_args(annotation) if getattr(cls, name, ...) is None else [annotation]
            cls._types[name] = tuple(get_origin(choice) or choice for choice in choices)
        cls._required = {name for name, types in cls._types.items() if type(None) not in types}

    @classmethod
    def decode(cls, content: Mapping[str, Any], **unstored: Any) -> Self:
        """Return the object that a stored map holds. Raises ValueError."""
        types = cls._types
        known = {n: value for n, value in content.items() if isinstance(value, types.get(n, ()))}
        if missing := cls._required - known.keys():
            raise ValueError(f"malformed {min(missing)}")
        decoded = cls(**unstored)
        vars(decoded).update(known)
        if len(known) < len(content):
            decoded.unknown = {name: content[name] for name in content if name not in known}
        if not decoded.is_well_formed():
            raise ValueError("malformed fields")
        return decoded

    def encode(self) -> dict[str, Any]:
        """Return the stored map, which leaves out the optional fields that are not set."""
        values = ((name, getattr(self, name)) for name in self._types)
        return {**self.unknown, **{name: value for name, value in values if value is not None}}

    def is_well_formed(self) -> bool:
        """Check the contents of lists and maps. Stores travel as archives, from anyone."""
        return True
