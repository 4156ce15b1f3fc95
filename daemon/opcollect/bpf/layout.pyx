"""The sizes in layout.h and python.h that the maps are made with."""

PAGE_SIZE = PAGE_BYTES
MAPPINGS_SIZE = sizeof(TableMappings)
EVENT_STATE_SIZE = sizeof(EventState)
SCRATCH_SIZE = sizeof(Scratch) + PAGE_BYTES
# Each part of the copy may have a page more than was asked for, and the lesser parts need one.
# The far ends of large frames also take the room that frames have left.
MOST_BESIDE_STACK = (
    MAX_WALKED_FRAMES * sizeof(WalkedFrame) + sizeof(Handover) + (2 * STACK_PARTS - 1) * PAGE_BYTES
)
BUCKET_SIZE = sizeof(ProcessBucket)
PYTHON_SCRATCH_SIZE = sizeof(PythonScratch)
