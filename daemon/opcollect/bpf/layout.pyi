PAGE_SIZE: int
MAPPINGS_SIZE: int
EVENT_STATE_SIZE: int
SCRATCH_SIZE: int
"""The size of a CPU's working memory, without the room for a sample."""
MOST_BESIDE_STACK: int
"""The most that a sample needs beyond the copy of the stack that was asked for."""
BUCKET_SIZE: int
PYTHON_SCRATCH_SIZE: int
