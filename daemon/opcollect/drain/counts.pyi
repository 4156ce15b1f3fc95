# This module is used from Cython alone: see counts.pxd.
