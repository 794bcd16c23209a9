"""Compiled loops along the middle axis of (outer, point, inner) arrays."""

import numpy as np

from xregime.chunking.jit import compile_kernel


@compile_kernel
def sum_stencil_terms(
    values: np.ndarray, indices: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Compute each output point as the weighted sum of the ``values`` at its ``indices``."""
    (point_count, term_count), inner_count = indices.shape, values.shape[2]
    totals = np.empty(inner_count)
    for outer in range(len(values)):
        for point in range(point_count):
            if inner_count == 1:  # The vectorised loops below would take twice as long.
                total = 0.0
                for term in range(term_count):
                    total += weights[point, term] * values[outer, indices[point, term], 0]
                out[outer, point, 0] = total
                continue
            totals[:] = 0
            for term in range(term_count):
                weight, index = weights[point, term], indices[point, term]
                for inner in range(inner_count):
                    totals[inner] += weight * values[outer, index, inner]
            for inner in range(inner_count):
                out[outer, point, inner] = totals[inner]


@compile_kernel
def interpolate_columns(
    values: np.ndarray, heights: np.ndarray, levels: np.ndarray, margin: float
) -> np.ndarray:
    """Interpolate each column from its own ``heights`` to the common ``levels``."""
    outer_count, _, inner_count = values.shape
    out = np.empty((outer_count, len(levels), inner_count), values.dtype)
    for outer in range(outer_count):
        for inner in range(inner_count):
            column = outer, slice(None), inner
            _interpolate_column(values[column], heights[column], levels, margin, out[column])
    return out


@compile_kernel
def _interpolate_column(
    values: np.ndarray, heights: np.ndarray, levels: np.ndarray, margin: float, out: np.ndarray
) -> None:
    """Interpolate a column linearly from ``heights``, which ascend or descend, to ``levels``.

    The end values extend for ``margin`` of a layer beyond the column. Other levels get NaN.
    """
    if np.nansum(heights[1:] - heights[:-1]) < 0:
        values, heights = values[::-1], heights[::-1]
    upper = 1
    for index, level in enumerate(levels):
        # The negated comparisons skip NaN heights, which occur below the ground.
        while upper > 1 and not heights[upper - 1] <= level:
            upper -= 1
        while upper < len(heights) - 1 and not heights[upper] > level:
            upper += 1
        lower = upper - 1
        fraction = (level - heights[lower]) / (heights[upper] - heights[lower])
        if not -margin <= fraction <= 1 + margin:
            out[index] = np.nan
        elif fraction <= 0:
            out[index] = values[lower]
        elif fraction >= 1:
            out[index] = values[upper]
        else:
            out[index] = values[lower] + fraction * (values[upper] - values[lower])
