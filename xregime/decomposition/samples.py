"""Compiled kernels that sum the samples of a block of cells, and sort the largest of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xregime.chunking.blocks import split_range
from xregime.chunking.jit import compile_kernel

EXTRA_SORTED_SAMPLES = 32  # Allows for sampling noise in the rank of a quantile.
FRACTION_GROWTH = 2  # Cells whose fractions are within this factor are sorted together.
# These numbers of rows stay in the CPU's cache.
SORTED_ROWS, TRANSPOSED_ROWS = 32, 128


class SampleSet(NamedTuple):
    """One climate's samples in a block of cells, in time order or by descending value.

    Sorted samples end with at least one invalid entry, whose value bounds those that were omitted.
    """

    #: (cell, sample). An invalid sample has the value -inf and the label -1.
    values: np.ndarray
    labels: np.ndarray
    #: (cell, sample): the index in time order, as of ``periods``, ``durations`` and ``months``.
    indices: np.ndarray
    #: (cell,): the factor that brings the values to the scale that both climates share.
    scales: np.ndarray
    #: (cell, resample, regime): the total duration of the regime's samples.
    regime_durations: np.ndarray
    #: (cell, resample).
    sample_counts: np.ndarray
    periods: np.ndarray
    durations: np.ndarray
    months: np.ndarray
    #: (period, resample): 1 if the resample contains the period, otherwise 0.
    period_weights: np.ndarray


@compile_kernel
def sum_by_period(
    values: np.ndarray, labels: np.ndarray, periods: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    """Return weighted (period, regime, cell) sums of (sample, cell) values, skipping label -1."""
    sums = np.zeros((periods.max() + 1, k, labels.shape[1]))
    for sample in range(labels.shape[0]):
        period, weight = periods[sample], weights[sample]
        for cell in range(labels.shape[1]):
            if labels[sample, cell] >= 0:
                sums[period, labels[sample, cell], cell] += weight * values[sample, cell]
    return sums


def apply_to_largest(
    function: Callable[..., tuple[list[np.ndarray], np.ndarray]],
    climates: Sequence[SampleSet],
    fractions: np.ndarray,
) -> list[np.ndarray]:
    """Apply ``function`` to at least the largest ``fractions`` of each cell's samples.

    It returns arrays along the cells, and whether each cell's depend on unsorted samples. Such
    cells are computed again with more.
    """
    results: list[np.ndarray] = []
    is_pending, fraction = np.ones(len(fractions), bool), fractions.min()
    while is_pending.any():
        if len(cells := np.flatnonzero(is_pending & (fractions <= fraction))):
            arrays, is_truncated = function(*(_sort_largest(c, cells, fraction) for c in climates))
            is_pending[cells] = is_truncated & (fraction < 1)
            results = results or [np.empty((len(fractions), *a.shape[1:])) for a in arrays]
            for result, values in zip(results, arrays, strict=True):
                result[cells] = values
        fraction *= FRACTION_GROWTH
    return results


def _sort_largest(samples: SampleSet, cells: np.ndarray, fraction: float) -> SampleSet:
    """Return about the largest ``fraction`` of the samples of ``cells``, sorted and scaled."""
    size = samples.values.shape[1]
    count = min(int(size * fraction) + EXTRA_SORTED_SAMPLES, size)
    values, labels, indices = (np.empty((len(cells), count + 1), t) for t in ("f8", "i2", "i8"))
    for rows in split_range(len(cells), SORTED_ROWS):
        tile = samples.values[cells[rows]]
        thresholds = np.full(len(tile), -np.inf, tile.dtype)
        if count < size:
            thresholds[:] = np.partition(tile, -count - 1)[:, -count - 1]
        _select_above(tile, thresholds, values[rows], indices[rows])
        # NumPy's vectorised sort is several times as fast as a stable one, or as numba's.
        order = np.argsort(values[rows])
        _apply_order(order, samples.labels[cells[rows]], values[rows], labels[rows], indices[rows])
    values *= samples.scales[cells, None]
    return samples._replace(
        values=values,
        labels=labels,
        indices=indices,
        scales=samples.scales[cells],
        regime_durations=samples.regime_durations[cells],
        sample_counts=samples.sample_counts[cells],
    )


@compile_kernel
def _select_above(
    source: np.ndarray, thresholds: np.ndarray, values: np.ndarray, indices: np.ndarray
) -> None:
    """Store the values above each cell's threshold and their indices, padded with it and -1."""
    for cell in range(len(source)):
        count, row, threshold = 0, source[cell], thresholds[cell]
        for index in range(len(row)):
            values[cell, count], indices[cell, count] = row[index], index
            count += row[index] > threshold
        values[cell, count:], indices[cell, count:] = threshold, -1


@compile_kernel
def _apply_order(
    ascending: np.ndarray,
    source_labels: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Put values and indices in descending order, later samples first in ties, and add labels."""
    width = values.shape[1]
    for cell in range(len(values)):
        order, row, row_indices = ascending[cell], values[cell].copy(), indices[cell].copy()
        has_ties = False
        for rank in range(1, width):
            has_ties |= (row[order[rank]] == row[order[rank - 1]]) & (row[order[rank]] > row[-1])
        if has_ties:
            _sort_ties(row, order)
        for rank in range(width):
            position = order[width - 1 - rank]
            index = row_indices[position]
            values[cell, rank], indices[cell, rank] = row[position], max(index, 0)
            labels[cell, rank] = source_labels[cell, index] if index >= 0 else -1


@compile_kernel
def _sort_ties(values: np.ndarray, order: np.ndarray) -> None:
    """Turn an ``order`` that sorts ``values`` into the stable one, in place."""
    starts, start = np.empty(len(order), np.int64), 0
    for rank in range(len(order)):
        start = start if values[order[rank]] == values[order[start]] else rank
        starts[order[rank]] = start
    counts = np.zeros(len(order), np.int64)
    for index in range(len(order)):
        order[starts[index] + counts[starts[index]]] = index
        counts[starts[index]] += 1


def transpose_samples(values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (sample, cell) values and labels as (cell, sample), with -inf where a label is -1."""
    cell_values, cell_labels = (np.empty(array.T.shape, array.dtype) for array in (values, labels))
    for rows in split_range(len(values), TRANSPOSED_ROWS):
        cell_values[:, rows], cell_labels[:, rows] = values[rows].T, labels[rows].T
    np.copyto(cell_values, -np.inf, where=cell_labels < 0)
    return cell_values, cell_labels


@compile_kernel
def scale_by_month(values: np.ndarray, months: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply (cell, sample) values by the (cell, month) factors of the samples' months."""
    result = np.empty_like(values)
    for cell in range(len(values)):
        for sample in range(len(months)):
            result[cell, sample] = values[cell, sample] * factors[cell, months[sample]]
    return result
