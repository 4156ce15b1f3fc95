"""Answers what the drain cannot find out by itself, because it needs a file system.

Builds. The drain counts a newly sampled mapping under a temporary number. The file may be gone by
then, so the drain also reports each file as it is mapped. versions.py keeps the span in which each
content is proven, and the inspector reads each distinct content once. A flush seals the count
table, waits briefly for its mappings, and replaces their numbers with images. Counts that still
lack an image wait in flush/unidentified.py.

Generated code. Its addresses mean nothing without their process. So with stacks, the drain counts
by process wherever there is anonymous code, and drops the pid from each series with no frame in
it. jit_files.py pins the perf maps and jitdumps, and at a flush jit.py has the inspector look the
addresses up. A name may come several flushes later, and goes to each sample file with the address.
"""
