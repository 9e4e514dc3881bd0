"""Compiling scalar search loops."""

import numba

kernel = numba.njit(cache=True, nogil=True, _nrt=False)
"""For a function that allocates nothing. Counting references would triple its time."""
