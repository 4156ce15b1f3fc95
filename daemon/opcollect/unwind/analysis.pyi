from opcollect.unwind.rows import Rows

MAX_CODE_BYTES: int

class Analysis:
    """Adds the rules that instructions prove to `rows`. It works until `steps_left` is used up."""

    steps_left: int
    def __init__(self, rows: Rows) -> None: ...
    def add_function(self, start: int, size: int = 0) -> None:
        """Note a function that an FDE declares. Within its `size`, calls are taken to return."""

    def add_symbols(self, table: bytes) -> None:
        """Note the functions in a piece of a symbol table that have no settled rule."""

    def add_relocations(self, table: bytes) -> None:
        """Note the code without a settled rule that a piece of a RELA table points to."""

    def derive(self, code: bytes, elf_address: int, *, guesses: bool = True) -> None:
        """Add the rules of the code at an address. Without `guesses`, start only at noted places.

        Where the code jumps out of itself, it must agree with the settled rules.
        """
