"""The per-record work, in Cython: no GIL, no Python object per record, and no file system.

The rings are not ordered against each other. Samples need no order among themselves, but each must
be resolved against its process as it was at the sample's time. So a pass has four steps:

1. Note the heads of the sample rings, and then the time.
2. Apply the process records and changes of uid up to that time. A dummy event delivers those
   records in rings of their own, and all that concern a noted sample are visible by now.
3. If a new file or process could change what the filters keep, wait briefly for Python to look.
4. Count the samples up to the noted heads. Each pid keeps its last second of generations (one
   program, one owner) and of replaced mappings, so that a late sample still finds its own.

When process records are lost, or their ring was full, every process is stale from the last good
record on. Its samples are [unknown] until /proc has been read again.
"""
