from opcollect.unwind.rows import Rows

def read_frames(section: bytes, elf_address: int, rows: Rows) -> None:
    """Add what an .eh_frame at that address says. Damaged records are passed over."""
