# This module is used from Cython alone: see spaces.pxd.
