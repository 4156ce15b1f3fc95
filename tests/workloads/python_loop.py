"""Smooths a row of cells, one cell at a time or as an array: python_loop.py ill|cured"""

import sys

import numpy

CELLS, STEPS = 100_000, 400


def smooth(cells):
    return [(cells[at - 1] + cells[at] + cells[at + 1]) / 3 for at in range(1, CELLS - 1)]


def smooth_array(cells):
    return (cells[:-2] + cells[1:-1] + cells[2:]) / 3


cells = numpy.arange(CELLS, dtype=float)
cells, step = (cells.tolist(), smooth) if sys.argv[1] == "ill" else (cells, smooth_array)
for _ in range(STEPS):
    cells[1:-1] = step(cells)
