"""The findings about code that does more work than it must."""

import mmap
import os
import re
from collections.abc import Callable, Iterator

from opanalysis.aggregate import Frame
from opanalysis.summary.costs import Code
from opanalysis.summary.findings import Finding, annotation_of, name_of, percent, place_of
from opanalysis.summary.host import Host
from opanalysis.summary.python import interpreted_loop

_SMALL_CALL_BYTES = 2048
_BUFFER_BYTES = 64 * 1024
_MIN_CALLS = 1000
_BYTES_OF_A_CALL = 4096
# The most kernel time that a call or a fault is taken to have caused, where no stack proves it.
_CALL_SECONDS = _FAULT_SECONDS = 2e-6
# Faults that take longer are of huge pages, which the kernel clears at this rate at least.
_HUGE_FAULT_SECONDS, _CLEARED_BYTES_A_SECOND = 50e-6, 3e8
# Optimised code is commonly three times as fast, and a tuned matrix product over ten times.
_OPTIMISATION_SAVES, _TUNED_BLAS_SAVES = 2 / 3, 0.92

_READ_OR_WRITE = re.compile(r"(__GI_)?(__libc_)?_*p?(read|write)v?(64)?")
_FILE_FAULT = re.compile(r"filemap_(map_pages|fault)|next_uptodate_|set_pte_range|file_rmap")
_COPYING = re.compile(r"mem(cpy|move|set|pcpy)")
_LEVEL_3 = re.compile(r"[sdcz](gemm|trsm|trmm|symm|hemm|syrk|herk|syr2k|her2k)_")
_TUNED_BLAS = re.compile(r"openblas|mkl|blis|atlas|armpl|libsci|essl|nvpl", re.IGNORECASE)


def findings(host: Host) -> Iterator[Finding]:
    rules = _small_io, _memory_churn, _unoptimised_build, _reference_blas, interpreted_loop
    return filter(None, (rule(host) for rule in rules))


def _caller_of(host: Host, is_wanted: Callable[[Code], object]) -> Frame | None:
    return host.top_frame(lambda code: code.caller if is_wanted(code) else None)


def _small_io(host: Host) -> Finding | None:
    if not host.usage:
        return None
    totals = host.usage.totals
    # A call is taken to cost as much as moving this many bytes, to divide the time between verbs.
    weights = {
        verb: totals[f"{verb}_calls"] * _BYTES_OF_A_CALL + totals[f"{verb}_bytes"]
        for verb in ("read", "write")
    }
    small = [v for v in weights if totals[f"{v}_bytes"] < totals[f"{v}_calls"] * _SMALL_CALL_BYTES]
    verb = max(small, key=weights.__getitem__, default="read")
    calls = totals[f"{verb}_calls"] * bool(small)
    size = totals[f"{verb}_bytes"] / (calls or 1)

    def is_call(code: Code) -> object:
        is_in_kernel = code.frame.kind.is_privileged
        return code.category == "io" and (is_in_kernel or _READ_OR_WRITE.fullmatch(code.frame[0]))

    seconds = host.seconds_of(is_call)
    # Without stacks, an MPI library's calls on sockets look the same.
    if calls < _MIN_CALLS or seconds < host.seconds["mpi"] / 4:
        return None
    entry = min(host.seconds["kernel"], calls * _CALL_SECONDS)
    seconds += min(entry, 4 * seconds) if host.sees_kernel else entry
    seconds *= sum(weights[one] for one in small) / sum(weights.values())
    caller = _caller_of(host, is_call)
    where = f" in {name_of(caller)}" if caller else ""
    return Finding(
        "small-io",
        seconds * (1 - size / _BUFFER_BYTES),
        f"It made {calls:,} {verb} calls of {size:,.0f} bytes on average{where}, which took "
        f"{percent(seconds, host.used)} of its CPU time.",
        f"{verb.capitalize()} 64 KiB or more at a time{where}: use a buffer, as with setvbuf, and "
        "do not flush each line.",
        {**place_of(caller), "call": verb, "calls": calls, "bytes_a_call": size},
        annotation_of(caller) if caller else ("report", "--by", "category,symbol"),
    )


def _memory_churn(host: Host) -> Finding | None:
    def is_churn(code: Code) -> bool:
        is_copy = _COPYING.search(code.frame.function) and not code.frame.kind.is_privileged
        return code.category == "memory" and not is_copy

    in_kernel = host.seconds_of(lambda code: is_churn(code) and code.frame.kind.is_privileged)
    seconds = in_allocator = host.seconds_of(is_churn) - in_kernel
    faults, usage = 0, host.usage
    # Each new process faults all of its pages in, and has none to reuse.
    # Nor is a mapped file the allocator's.
    of_files = host.seconds_of(lambda code: _FILE_FAULT.search(code.frame.function))
    if usage and usage.has_lasting_threads and of_files <= in_kernel / 10:
        faults = usage.totals["page_faults"]
        entry = min(host.seconds["kernel"], faults * _FAULT_SECONDS)
        in_kernel += min(entry, in_kernel) if host.sees_kernel else entry
        touched = faults * mmap.PAGESIZE
        if in_kernel > faults * _HUGE_FAULT_SECONDS:
            touched = max(touched, round(in_kernel * _CLEARED_BYTES_A_SECOND))
        # The peak has to be touched once, and no reuse can save that.
        seconds += in_kernel * max(1 - usage.memory_peak_bytes / (touched or 1), 0)
    if not seconds:
        return None
    caller = _caller_of(host, is_churn)
    where = f" in {name_of(caller)}" if caller else ""
    cost, other = "allocating and freeing", "preload a faster allocator, such as jemalloc"
    if in_allocator < seconds / 2:
        cost = f"{faults:,} page faults, on memory that it frees and allocates again,"
        other = (
            "have glibc keep it, with `export MALLOC_MMAP_MAX_=0 "
            "MALLOC_TRIM_THRESHOLD_=17179869184`"
        )
    return Finding(
        "memory-churn",
        seconds,
        f"{cost.capitalize()} took {percent(seconds, host.used)} of its CPU time{where}.",
        f"Allocate once{where}, outside the loop, and reuse the memory; or {other}.",
        {**place_of(caller), "allocator_seconds": in_allocator, "page_faults": faults or None},
        annotation_of(caller) if caller else ("report", "--by", "category,symbol"),
    )


def _unoptimised_build(host: Host) -> Finding | None:
    def is_wanted(code: Code) -> bool:
        return code.is_unoptimised and code.category == "application"

    frame = host.top_frame(lambda code: code.frame if is_wanted(code) else None)
    if frame is None:
        return None
    seconds, image = host.seconds_of(is_wanted), os.path.basename(frame.image)
    return Finding(
        "unoptimised-build",
        seconds * _OPTIMISATION_SAVES,
        f"{percent(seconds, host.used)} of its CPU time was in code that was compiled without "
        f"optimisation, most of all in {name_of(frame)}.",
        f"Rebuild {image} with -O2, or with CMake's -DCMAKE_BUILD_TYPE=RelWithDebInfo. The saving "
        "assumes that this makes it three times as fast.",
        {**place_of(frame), "unoptimised_seconds": seconds, "flag": "-O2"},
        ("report", "--by", "image,symbol"),
    )


def _reference_blas(host: Host) -> Finding | None:
    """A tuned BLAS spends its time in kernels beneath the routines, and Netlib's in themselves."""

    def is_wanted(code: Code) -> object:
        return _LEVEL_3.fullmatch(code.frame.function) and not _TUNED_BLAS.search(code.frame.image)

    frame = host.top_frame(lambda code: code.frame if is_wanted(code) else None)
    seconds = host.seconds_of(is_wanted)
    if frame is None or host.seconds_of(lambda code: "gemm_kernel" in code.frame.function):
        return None
    return Finding(
        "reference-blas",
        seconds * _TUNED_BLAS_SAVES,
        f"{percent(seconds, host.used)} of its CPU time was in the unblocked loops of the "
        f"reference BLAS, most of all in {name_of(frame)} of {frame.image}.",
        "Use a tuned BLAS: link with -lopenblas or -lmkl_rt in place of -lblas, or put one first "
        "in LD_LIBRARY_PATH.",
        {**place_of(frame), "blas_seconds": seconds},
        ("report", "--by", "image,symbol"),
    )
