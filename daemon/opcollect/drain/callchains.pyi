# This module is used from Cython alone: see callchains.pxd.
