# This module is used from Cython alone: see paths.pxd.
