# This module is used from Cython alone: see multiplexing.pxd.
