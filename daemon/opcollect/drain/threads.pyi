# This module is used from Cython alone: see threads.pxd.
