# This module is used from Cython alone: see lookahead.pxd.
