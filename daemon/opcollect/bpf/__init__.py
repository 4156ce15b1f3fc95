"""Walks stacks in the kernel, with a BPF program on the sampled events.

Native frames. unwind.bpf.c walks as far as it has rules, and writes its frames and a copy of the
remaining stack to the event's ring. The drain accepts each frame whose table and offset match its
own mappings at the sample's time, and finishes the walk through the copy. It then tells the
program that process's mappings (drain/published.pyx). So the program's view may be late or
incomplete, which costs at worst a copy or a truncated stack. Each table is a BPF array that the
daemon maps, so both walkers share its memory, its bound and its order of eviction.

The kernel drops a sample, without counting it, while other BPF code runs on that CPU. The unwinder
finds such samples as gaps of whole periods in the event's count. That does not work for an event
that follows a task, or for a clock that leaves out a mode, so those get no unwinder.

Python's frames. The inspector finds `_PyRuntime`, the evaluation loop and the layout in a binary
(interpreter/), and the drain lists the processes that map it in a shared array. python.bpf.c finds
the thread's state by its thread pointer, and writes its frames just before the sample. The drain
puts them among the native frames, and a flush has the inspector decode new code objects.

A Python frame is an instruction and a fingerprint of its code object. The fingerprint covers the
object's address and fixed fields, which include a serial number from 3.12. Before that, it also
covers the lengths and parts of the name, the path and the line table, since a new object may reuse
an address. A CPU sends copies of those three when it first meets a fingerprint, and every 17 s
after. So nothing is read from a process after the interrupt, and the daemon may forget a
fingerprint that has not come for 20 s. These programs also go on the events that get no unwinder.
There, dropped samples are not counted, but they can only be samples in other BPF code.

The objects use no kernel structure but the registers, and loader.py puts in the maps and the
machine's constants. They declare the licence "Dual BSD/GPL", which the kernel's helpers require.
A test fails if they are older than their sources.
"""
