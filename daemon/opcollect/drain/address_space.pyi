# This module is used from Cython alone: see address_space.pxd.
