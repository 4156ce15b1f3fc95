"""Reads the running kernel's symbols, for profiles that kept none."""

from opcore import kallsyms
from opcore.model.images import KERNEL_IMAGE, Image
from opcore.symboltable import SymbolTable


def symbols_of(image: Image) -> SymbolTable | None:
    """Return a kernel's or module's symbols, if that build runs here and shows its addresses."""
    if image.build is None:
        return None
    if image.path == KERNEL_IMAGE:
        is_running = image.build == kallsyms.kernel_build_id()
        return (kallsyms.read_kallsyms().text or None) if is_running else None
    for module in kallsyms.loaded_modules():
        if image.path == f"[{module.name}]" and image.build == kallsyms.module_build_id(
            module.name
        ):
            return kallsyms.read_kallsyms(with_text=False).module_table(module) or None
    return None
