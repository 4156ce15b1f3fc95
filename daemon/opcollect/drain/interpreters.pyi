class Interpreters:
    @property
    def count(self) -> int:
        """How many processes the BPF program knows to run Python."""
