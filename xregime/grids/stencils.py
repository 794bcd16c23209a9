"""Averaging and interpolation along one dimension of a variable."""

from __future__ import annotations

__lazy_modules__ = ["xregime.grids.kernels"]

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xregime.grids.kernels import interpolate_columns, sum_stencil_terms

#: The first and last levels are valid for this fraction of a layer beyond their heights.
LEVEL_MARGIN = 0.25


@dataclass(frozen=True, eq=False)
class Stencil:
    """Each output point as a weighted sum of input points. Both arrays are (point, term)."""

    indices: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_weights(cls, indices: np.ndarray, weights: np.ndarray) -> Stencil:
        """Normalize ``weights``, and redirect negligible terms so that they propagate no NaN."""
        is_used = weights > 1e-6
        largest = np.take_along_axis(indices, weights.argmax(axis=1, keepdims=True), axis=1)
        weights = weights * is_used
        return cls(np.where(is_used, indices, largest), weights / weights.sum(1, keepdims=True))

    @classmethod
    def for_selection(cls, indices: np.ndarray) -> Stencil:
        return cls(indices[:, None], np.ones((len(indices), 1)))

    @classmethod
    def for_midpoints(cls, indices: np.ndarray) -> Stencil:
        """Average the points at each two consecutive ``indices``."""
        return cls(np.c_[indices[:-1], indices[1:]], np.full((len(indices) - 1, 2), 0.5))

    @classmethod
    def for_interpolation(cls, source: np.ndarray, target: np.ndarray) -> Stencil:
        """Interpolate linearly from the ascending positions ``source`` to ``target``."""
        fraction, lower = np.modf(np.interp(target, source, np.arange(len(source))))
        indices = np.c_[lower, np.minimum(lower + 1, len(source) - 1)].astype(int)
        return cls.from_weights(indices, np.c_[1 - fraction, fraction])

    @classmethod
    def for_averaging(cls, source_edges: np.ndarray, target_edges: np.ndarray) -> Stencil:
        """Weight each source cell by its overlap with each target cell. Edges ascend."""
        starts, ends = target_edges[:-1, None], target_edges[1:, None]
        first = np.searchsorted(source_edges, starts, "right") - 1
        indices = first + np.arange((np.searchsorted(source_edges, ends) - first).max())
        left, right = (source_edges.take(indices + offset, mode="clip") for offset in (0, 1))
        overlap = (np.minimum(right, ends) - np.maximum(left, starts)).clip(0)
        return cls.from_weights(indices.clip(0, len(source_edges) - 2), overlap / (ends - starts))

    def reorder_input(self, order: np.ndarray) -> Stencil:
        """Return the stencil for unsorted input, which the indices ``order`` would sort."""
        return Stencil(order[self.indices], self.weights)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Apply the stencil along the middle axis of (outer, point, inner)."""
        out = np.empty((len(values), len(self.indices), values.shape[2]), values.dtype)
        # numba does not test unsigned indices for negative values.
        sum_stencil_terms(values, self.indices.astype(np.uintp), self.weights, out)
        return out


@dataclass(frozen=True, eq=False)
class AxisTransform:
    """A stencil along one dimension, an interpolation of each column, or both in that order."""

    output_dim: Hashable
    stencil: Stencil | None = None
    #: The source heights of each column, and the heights to interpolate to.
    heights: xr.Variable | None = None
    levels: np.ndarray | None = None

    def apply(self, variable: xr.Variable, dim: Hashable, period: float | None) -> xr.Variable:
        """Replace ``dim`` by ``output_dim``. ``period`` is that of a longitude variable."""
        if period:
            unwrap = partial(np.unwrap, axis=1, period=period)
            variable = _apply_along(unwrap, [variable], dim, variable.sizes[dim])
        if self.stencil is not None:
            variable = _apply_along(self.stencil.apply, [variable], dim, len(self.stencil.indices))
        if self.heights is not None and self.levels is not None:
            interpolate = partial(_interpolate, self.levels.astype(self.heights.dtype))
            variable = _apply_along(interpolate, [variable, self.heights], dim, len(self.levels))
        return rename_dims(variable, {dim: self.output_dim})


def _interpolate(levels: np.ndarray, values: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return interpolate_columns(values, heights, levels, LEVEL_MARGIN)


def _apply_along(
    kernel: Callable, variables: list[xr.Variable], dim: Hashable, size: int
) -> xr.Variable:
    """Apply a kernel of (outer, ``dim``, inner) arrays. ``dim`` has length ``size`` afterwards."""
    if any(variable.chunks for variable in variables):
        chunks: dict[Hashable, Any] = {**variables[0].chunksizes, dim: -1}
        variables = [v.chunk({d: chunks.get(d, -1) for d in v.dims}) for v in variables]
    result = xr.apply_ufunc(
        partial(_apply_to_blocks, kernel, variables[0].get_axis_num(dim)),
        *variables,
        input_core_dims=[[dim]] * len(variables),
        output_core_dims=[[dim]],
        exclude_dims={dim},
        dask="parallelized",
        dask_gufunc_kwargs={"output_sizes": {dim: size}},
        output_dtypes=[variables[0].dtype],
    )
    return result.transpose(*variables[0].dims)


def _apply_to_blocks(kernel: Callable, axis: int, *blocks: np.ndarray) -> np.ndarray:
    """Apply ``kernel`` along the last axis, which is moved back to ``axis`` to avoid a copy."""
    arrays = [np.moveaxis(np.broadcast_to(block, blocks[0].shape), -1, axis) for block in blocks]
    outer, size, inner = arrays[0].shape[:axis], arrays[0].shape[axis], arrays[0].shape[axis + 1 :]
    result = kernel(*(a.reshape(math.prod(outer), size, math.prod(inner)) for a in arrays))
    return np.moveaxis(result.reshape(*outer, result.shape[1], *inner), axis, -1)


def rename_dims(variable: xr.Variable, names: dict[Hashable, Hashable]) -> xr.Variable:
    dims = [names.get(dim, dim) for dim in variable.dims]
    return xr.Variable(dims, variable.data, variable.attrs)


def compute_midpoints(variable: xr.Variable, dim: Hashable, output_dim: Hashable) -> xr.Variable:
    """Average each two adjacent points along ``dim``, which is renamed to ``output_dim``."""
    mean = (variable.isel({dim: slice(1, None)}) + variable.isel({dim: slice(-1)})) / 2
    mean.attrs = variable.attrs
    return rename_dims(mean, {dim: output_dim})
