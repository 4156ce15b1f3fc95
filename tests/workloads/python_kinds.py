"""Spends some CPU seconds under each kind of stack: python_kinds.py LIBRARY SECONDS KIND..."""

import asyncio
import ctypes
import json
import multiprocessing
import random
import sys
import threading
import time

LIBRARY, SECONDS = ctypes.CDLL(sys.argv[1]), float(sys.argv[2])
# Two of these have the same size and shape, so the second gets the addresses of the first.
MADE = "def {0}_{1}():\n    {2}\n    {3}\n"


def rounds():
    end = time.thread_time() + SECONDS
    return iter(lambda: time.thread_time() < end, False)


def spin():
    for _ in rounds():
        for number in range(5000):
            number *= number


class Grid:
    def relax(self):
        for number in range(5000):
            number *= number


def via_method():
    for _ in rounds():
        Grid().relax()


def via_nested():
    def größe_λ():
        for number in range(5000):
            number *= number

    for _ in rounds():
        größe_λ()


def produce():
    for number in range(5000):
        yield number % 7


def via_generator():
    for _ in rounds():
        sum(produce())


async def awaited():
    for number in range(20000):
        number *= number
    await asyncio.sleep(0)


async def awaiting():
    for _ in rounds():
        await awaited()


def via_coroutine():
    asyncio.run(awaiting())


def in_thread():
    spin()


def via_thread():
    threads = [threading.Thread(target=in_thread) for _ in range(2)]
    for thread in threads:
        thread.start()
    LIBRARY.work(ctypes.c_double(SECONDS))
    for thread in threads:
        thread.join()


def via_native():
    LIBRARY.work(ctypes.c_double(SECONDS))


def called_back():
    spin()


def via_callback():
    LIBRARY.call_back(ctypes.CFUNCTYPE(None)(called_back))


def recurse(depth):
    return recurse(depth - 1) if depth else spin()


def via_recursion():
    recurse(60)


def via_depth():
    recurse(600)


def in_child():
    spin()


def run_child(method):
    child = multiprocessing.get_context(method).Process(target=in_child)
    child.start()
    child.join()


def via_fork():
    run_child("fork")


def via_spawn():
    run_child("spawn")


def via_reuse():
    """Make and free functions whose names, files and lines tell which native code they call."""
    for number, _ in enumerate(rounds(), 1000):
        kind = ("even", "odd_")[number % 2]
        lines = ("work()", "pass  ")[:: 1 if kind == "even" else -1]
        names = {"work": LIBRARY.work_even if kind == "even" else LIBRARY.work_odd}
        exec(compile(MADE.format(kind, number, *lines), f"<{kind}>", "exec"), names)
        names.pop(f"{kind}_{number}")()


def light():
    total = 0
    for number in range(random.randrange(40000)):  # A fixed length could keep step with sampling.
        total += number
    return total


def heavy(clock, spent):
    began = clock()
    [number * number for number in range(10000)]  # first line
    middle = clock()
    [number * number for number in range(30000)]  # second line
    spent["first"] += middle - began
    spent["second"] += clock() - middle


def via_shares():
    """Print how long each function and line took, by the thread's own clock."""
    clock, spent = time.thread_time, {"light": 0, "first": 0, "second": 0}
    for _ in rounds():
        began = clock()
        light()
        spent["light"] += clock() - began
        heavy(clock, spent)
    print(json.dumps(spent))


def main():
    for kind in sys.argv[3:]:
        globals()[f"via_{kind}"]()


if __name__ == "__main__":
    main()
