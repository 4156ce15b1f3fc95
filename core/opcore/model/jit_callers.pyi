from opcore.model.stacks import Stacks

def has_jit_frames(stacks: Stacks | None) -> bool:
    """Whether any stack passes through `[anon]`."""

def caller_addresses(stacks: Stacks | None) -> set[int]:
    """Return the runtime addresses of the callers in `[anon]` that may still get a name."""

def with_caller_names(stacks: Stacks, names: dict[int, str]) -> Stacks:
    """Return the stacks with a symbolic frame before each caller that `names` has a name for.

    An empty name means none. Either way the caller's address becomes 0, since it means nothing
    outside its process. The stacks that were given are not changed.
    """
