class PrefixTree:
    """Sequences of frame numbers that share their beginnings, at 8 bytes a node.

    It is the base of `Stacks` and `NamedTree`. A parent comes before its children.
    """

    def __len__(self) -> int:
        """Return the number of nodes."""
