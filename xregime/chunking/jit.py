"""The numba settings of kernels that run on dask's threads, and divide as NumPy does."""

import numba

compile_kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
