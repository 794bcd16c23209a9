"""Compiled kernels for heavy precipitation in every cell and resample, under any regime mixture.

A mixture is a climate's samples, weighted so that the regimes have given probabilities. The
weights sum to the number of samples, and a *mass* is a cumulative weight from the largest value
down. Where a climate lacks a regime, the other climate is the *donor* of that regime's samples.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from xregime.chunking.jit import compile_kernel
from xregime.decomposition.samples import SampleSet, apply_to_largest
from xregime.decomposition.seasons import MONTH_COUNT

TAIL_MARGIN = 1.15  # The influence band extends beyond the tail by an eighth of it.


def reweight_climates(
    climates: Sequence[SampleSet], levels: Sequence[float], method: str | None
) -> list[np.ndarray]:
    """Return heavy precipitation for two climates, on their shared scale.

    The results are the statistic as (cell, climate, quantile, resample), the same with the other
    climate's probabilities, the mean influence function of each regime, as (cell, climate,
    regime, quantile, resample), and the shares of the control's tail, as (cell, quantile, month,
    resample). ``method`` is that of ``numpy.quantile``, or None for a tail mean.
    """
    # Reweighting moves a quantile's rank by at most the total variation distance of the regimes.
    before, after = (
        one.regime_durations[:, 0] / one.regime_durations[:, 0].sum(1, keepdims=True).clip(1e-300)
        for one in climates
    )
    fractions = TAIL_MARGIN * (1 - min(levels)) + abs(after - before).sum(axis=1) / 2
    return apply_to_largest(partial(_reweight_sorted, levels, method), climates, fractions)


def compute_statistic(
    samples: SampleSet, levels: Sequence[float], method: str | None
) -> np.ndarray:
    """Return one climate's heavy precipitation, unweighted, as (cell, quantile, resample)."""

    def reduce_sorted(own: SampleSet) -> tuple[list[np.ndarray], np.ndarray]:
        empty = own._replace(
            regime_durations=0 * own.regime_durations, sample_counts=0 * own.sample_counts
        )
        masses = compute_tail_masses(own.sample_counts, levels, method)
        statistics, _, is_truncated = _reweight_cells(
            own, empty, masses, np.array(levels), method is None
        )
        return [statistics[0].swapaxes(0, 1)], is_truncated

    fractions = np.full(len(samples.values), TAIL_MARGIN * (1 - min(levels)))
    return apply_to_largest(reduce_sorted, [samples], fractions)[0]


def _reweight_sorted(
    levels: Sequence[float], method: str | None, control: SampleSet, warm: SampleSet
) -> tuple[list[np.ndarray], np.ndarray]:
    outputs = []
    for own, other in [(control, warm), (warm, control)]:
        masses = compute_tail_masses(own.sample_counts, levels, method)
        outputs.append(_reweight_cells(own, other, masses, np.array(levels), method is None))
    statistics, bands, is_truncated = map(np.stack, zip(*outputs, strict=True))

    # Both climates use the band of the wetter one. Where one lacks a regime, the other's applies.
    (lows, highs, _), (other_lows, other_highs, _) = bands
    band = np.where(np.where(lows == other_lows, highs >= other_highs, lows > other_lows), *bands)
    influence = np.stack([_average_influence(samples, band) for samples in (control, warm)])
    influence = np.where(np.isnan(influence), influence[::-1], influence)
    influence[np.isnan(influence)] = 0
    results = [np.moveaxis(result, -2, 0) for result in (*statistics.swapaxes(0, 1), influence)]
    return [*results, _compute_month_shares(control, bands[0, 0])], is_truncated.any(axis=0)


@compile_kernel
def _compute_month_shares(samples: SampleSet, thresholds: np.ndarray) -> np.ndarray:
    """Return each month's share of the precipitation from the (quantile, cell) thresholds up."""
    cell_count, resample_count = samples.sample_counts.shape
    shares = np.zeros((cell_count, len(thresholds), MONTH_COUNT, resample_count))
    months, periods, durations = samples.months, samples.periods, samples.durations
    weights = samples.period_weights
    for cell in range(cell_count):
        for level in range(len(thresholds)):
            sums, values, indices = shares[cell, level], samples.values[cell], samples.indices[cell]
            for rank in range(len(values)):
                if not (values[rank] >= thresholds[level, cell] and values[rank] > 0):
                    break
                index = indices[rank]
                amount, month, period = (
                    values[rank] * durations[index],
                    months[index],
                    periods[index],
                )
                for resample in range(resample_count):
                    sums[month, resample] += amount * weights[period, resample]
            totals = sums.sum(axis=0)
            for month in range(MONTH_COUNT):
                for resample in range(resample_count):
                    sums[month, resample] /= totals[resample] or 1.0
    return shares


@lru_cache(maxsize=2**16)
def _find_quantile_positions(count: int, levels: tuple[float, ...], method: Any) -> np.ndarray:
    # Every method interpolates linearly between two sorted values, so the quantile of 0, 1, 2...
    # is the fractional index at which it does so.
    return np.quantile(np.arange(max(count, 1), dtype=float), levels, method=method)


def compute_tail_masses(
    sample_counts: np.ndarray, levels: Sequence[float], method: str | None
) -> np.ndarray:
    """Return the (..., quantile) mass beyond each quantile. ``method`` is None for a tail mean."""
    if method is None:
        return sample_counts[..., None] * (1 - np.array(levels))
    counts, inverse = np.unique(sample_counts.astype(int), return_inverse=True)
    positions = np.array([_find_quantile_positions(n, tuple(levels), method) for n in counts])
    return sample_counts[..., None] - positions[inverse] - 0.5


@compile_kernel
def _reweight_cells(
    own: SampleSet, other: SampleSet, masses: np.ndarray, levels: np.ndarray, is_tail_mean: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reweight sorted samples to their own probabilities and to those of the ``other`` climate.

    Return the statistic as (mixture, quantile, cell, resample), the record's influence band as
    (3, quantile, cell), and whether each cell's results depend on samples that were not sorted.
    """
    cell_count, resample_count, k = own.regime_durations.shape
    statistics = np.full((2, len(levels), cell_count, resample_count), np.nan)
    bands, is_truncated = (
        np.full((3, len(levels), cell_count), np.nan),
        np.zeros(cell_count, np.bool_),
    )
    # The donor's samples, periods and regimes are numbered after those of ``own``.
    periods = np.concatenate((own.periods, len(own.period_weights) + other.periods))
    durations = np.concatenate((own.durations, other.durations))
    period_weights = np.concatenate((own.period_weights, other.period_weights)).T.copy()
    regime_weights = np.zeros((2, 2 * k + 1))

    for cell in range(cell_count):
        values, labels, indices, cutoff = _add_donor_samples(own, other, cell)
        samples = labels, periods[indices], durations[indices]
        buffers = np.zeros((2, len(values) + 1))
        for resample in range(resample_count):
            size, mass = own.sample_counts[cell, resample], masses[cell, resample]
            if size == 0:
                continue
            regime_durations = (
                own.regime_durations[cell, resample],
                other.regime_durations[cell, resample],
            )
            for mixture in range(2 if other.sample_counts[cell, resample] > 0 else 1):
                _set_regime_weights(
                    regime_weights[mixture], *regime_durations, regime_durations[mixture], size
                )
                weights = regime_weights[mixture], period_weights[resample]
                edges = _accumulate_weights(*samples, *weights, mass.max(), buffers[mixture])
                is_truncated[cell] |= values[len(edges) - 2] <= cutoff
                for level in range(len(levels)):
                    if is_tail_mean:
                        statistic = _compute_tail_mean(values, edges, mass[level])
                    else:
                        statistic = _interpolate_quantile(values, edges, mass[level])
                    statistics[mixture, level, cell, resample] = statistic
                if resample == 0 and mixture == 1:
                    weights = regime_weights[0], period_weights[0]
                    own_edges = _accumulate_weights(*samples, *weights, np.inf, buffers[0])
                    for level in range(len(levels)):
                        band = _find_influence_band(
                            values, own_edges, edges, mass[level], size, levels[level], is_tail_mean
                        )
                        bands[0, level, cell], bands[1, level, cell], bands[2, level, cell] = band
                        is_truncated[cell] |= band[0] <= cutoff
            is_truncated[cell] &= cutoff > -np.inf  # Otherwise every valid sample is sorted.
            if is_truncated[cell]:
                break
    return statistics, bands, is_truncated


@compile_kernel
def _set_regime_weights(
    weights: np.ndarray, own: np.ndarray, donor: np.ndarray, target: np.ndarray, size: float
) -> None:
    """Set the weight per unit duration of each label, given three sets of regime durations.

    The labels are the climate's own regimes, the donor's regimes, and -1, whose weight stays zero.
    """
    k, scale = len(own), size / target.sum()
    for regime in range(k):
        weights[regime] = weights[k + regime] = 0
        if own[regime] > 0:
            weights[regime] = scale * target[regime] / own[regime]
        elif target[regime] > 0:
            weights[k + regime] = scale * target[regime] / donor[regime]


@compile_kernel
def _accumulate_weights(
    labels: np.ndarray,
    periods: np.ndarray,
    durations: np.ndarray,
    regime_weights: np.ndarray,
    period_weights: np.ndarray,
    max_mass: float,
    edges: np.ndarray,
) -> np.ndarray:
    """Return the mass before and after each sample, up to one weighted sample past ``max_mass``."""
    total = 0.0
    for rank in range(len(labels)):
        previous = total
        total += regime_weights[labels[rank]] * period_weights[periods[rank]] * durations[rank]
        edges[rank + 1] = total
        if previous > max_mass and total > previous:
            return edges[: rank + 2]
    return edges[: len(labels) + 1]


@compile_kernel
def _add_donor_samples(
    own: SampleSet, donor: SampleSet, cell: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Merge a cell's sorted samples with the donor's, for each regime that any resample lacks.

    Return the values, labels and indices, and the value above which no sample is missing.
    """
    _, resample_count, k = own.regime_durations.shape
    is_needed = np.zeros(k + 1, np.bool_)  # The last entry is that of the label -1.
    for resample in range(resample_count):
        for regime in range(k):
            if own.regime_durations[cell, resample, regime] == 0:
                is_needed[regime] |= donor.regime_durations[cell, resample, regime] > 0
    if not is_needed.any():
        return own.values[cell], own.labels[cell], own.indices[cell], own.values[cell, -1]

    own_count, donor_count = own.values.shape[1], donor.values.shape[1]
    values = np.empty(own_count + donor_count)
    labels, indices = np.empty(len(values), np.int16), np.empty(len(values), np.int64)
    length = donor_rank = 0
    for rank in range(own_count + 1):
        threshold = own.values[cell, rank] if rank < own_count else -np.inf
        while donor_rank < donor_count and donor.values[cell, donor_rank] >= threshold:
            if is_needed[donor.labels[cell, donor_rank]]:
                values[length] = donor.values[cell, donor_rank]
                labels[length] = k + donor.labels[cell, donor_rank]
                indices[length] = len(own.periods) + donor.indices[cell, donor_rank]
                length += 1
            donor_rank += 1
        if rank < own_count:
            values[length], labels[length] = threshold, own.labels[cell, rank]
            indices[length] = own.indices[cell, rank]
            length += 1
    cutoff = max(own.values[cell, -1], donor.values[cell, -1])
    return values[:length], labels[:length], indices[:length], cutoff


@compile_kernel
def _find_rank(edges: np.ndarray, mass: float) -> int:
    """Return the rank of the sample that contains ``mass``, or the lower of two that meet there."""
    return max(int(np.searchsorted(edges, min(mass * (1 - 1e-10), edges[-1]))) - 1, 0)


@compile_kernel
def _interpolate_quantile(values: np.ndarray, edges: np.ndarray, mass: float) -> float:
    """Interpolate linearly between the midpoints of the two weighted samples around ``mass``."""
    near = _find_rank(edges, mass)
    near_midpoint = (edges[near] + edges[near + 1]) / 2
    step = 1 if mass > near_midpoint else -1
    for far in range(near + step, len(edges) - 1 if step > 0 else -1, step):
        if edges[far + 1] > edges[far]:
            fraction = (mass - near_midpoint) / ((edges[far] + edges[far + 1]) / 2 - near_midpoint)
            return values[near] + fraction * (values[far] - values[near])
    return values[near]


@compile_kernel
def _compute_tail_mean(values: np.ndarray, edges: np.ndarray, mass: float) -> float:
    """Return the weighted mean of the values up to ``mass``, of which the last counts in part."""
    last = _find_rank(edges, mass)
    total = values[last] * (mass - edges[last])
    for rank in range(last):
        total += values[rank] * (edges[rank + 1] - edges[rank])
    return total / mass


@compile_kernel
def _find_influence_band(
    values: np.ndarray,
    own_edges: np.ndarray,
    other_edges: np.ndarray,
    mass: float,
    size: float,
    level: float,
    is_tail_mean: bool,
) -> tuple[float, float, float]:
    """Return the range of values over which the influence function rises, and its probability.

    For a quantile the band covers its value in both mixtures, and a margin of the climate's own
    samples on each side, from which the density is estimated.
    """
    own_rank, other_rank = _find_rank(own_edges, mass), _find_rank(other_edges, mass)
    if is_tail_mean:
        return (values[own_rank] + values[other_rank]) / 2, np.inf, 1 - level
    top, bottom = min(own_rank, other_rank), max(own_rank, other_rank)
    margin = np.ceil(size * (1 - level) / 8) + 1
    first = max(own_edges[top] - margin, 0)
    last = max(min(own_edges[bottom] + margin, size - 1), 0)
    if last + 0.5 > own_edges[-1]:  # The band extends to samples that were not sorted.
        return -np.inf, np.inf, 1.0
    top = min(top, _find_rank(own_edges, first + 0.5))
    bottom = max(bottom, _find_rank(own_edges, last + 0.5))
    return values[bottom], values[top], max(last - first, 1) / size


@compile_kernel
def _average_influence(samples: SampleSet, bands: np.ndarray) -> np.ndarray:
    """Return the influence function's mean as (regime, quantile, cell, resample), or NaN."""
    cell_count, resample_count, k = samples.regime_durations.shape
    means = np.zeros((k, bands.shape[1], cell_count, resample_count))
    for cell in range(cell_count):
        for level in range(bands.shape[1]):
            low, high, probability = bands[:, level, cell]
            for rank in range(samples.values.shape[1]):
                if not samples.values[cell, rank] > low:
                    break
                index = samples.indices[cell, rank]
                influence = (min(samples.values[cell, rank], high) - low) / probability
                influence *= samples.durations[index]
                sums = means[samples.labels[cell, rank], level, cell]
                weights = samples.period_weights[samples.periods[index]]
                for resample in range(resample_count):
                    sums[resample] += influence * weights[resample]
            for regime in range(k):
                for resample in range(resample_count):
                    duration = samples.regime_durations[cell, resample, regime]
                    means[regime, level, cell, resample] /= duration
    return means
