"""The statistics of each cell in both climates, for one block of cells in memory."""

__lazy_modules__ = ["xregime.decomposition.quantiles", "xregime.decomposition.samples"]

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from xregime.chunking.rechunk import Variables
from xregime.decomposition.humidity import (
    STANDARD_PRESSURE,
    compute_saturation_humidity,
    resolve_mean_humidity,
)
from xregime.decomposition.inputs import CLIMATES, ClimateSchema
from xregime.decomposition.options import Options, compute_minimum_samples
from xregime.decomposition.profiles import PROFILE_NAMES
from xregime.decomposition.quantiles import compute_statistic, reweight_climates
from xregime.decomposition.samples import (
    SampleSet,
    scale_by_month,
    sum_by_period,
    transpose_samples,
)
from xregime.decomposition.seasons import (
    MONTH_DIM,
    PERIOD_DIM,
    MonthlyMeans,
    compute_ratio_pattern,
    split_periods,
    sum_by_month,
)
from xregime.statistics.bootstrap import Resamples, select_record

SAMPLE_DIM = "_sample"


def extract_climate(variables: Variables, schema: ClimateSchema) -> xr.Dataset:
    """Return a block's cleaned samples along (SAMPLE_DIM, members, cells).

    The variables are ``pr`` in the control's units, ``label``, which is the regime's index or -1
    for an invalid sample, and any of ``qsat``, ``derived_qsat`` and ``temperature``. ``step`` and
    ``duration`` are the index and the relative length of each sample's time step, times its
    relative area if cells are pooled. ``month`` is its calendar month, from 0.
    """
    time_dim = next(iter(schema.pooled_sizes))
    variables = {
        name: variable.isel({time_dim: schema.steps}, missing_dims="ignore")
        for name, variable in variables.items()
    }
    fields = {
        name: xr.apply_ufunc(surface.clean_block, variables[name], keep_attrs=False)
        for name, surface in schema.surface.items()
    }
    if schema.unit_factor != 1:
        fields["pr"] = fields["pr"].astype(float) * schema.unit_factor
    if schema.derives_qsat:
        pressure = fields.pop("pressure", STANDARD_PRESSURE)
        fields["derived_qsat"] = xr.apply_ufunc(
            compute_saturation_humidity, fields["temperature"], pressure
        )

    # Precipitation, humidity and probabilities all come from the same valid samples.
    is_invalid = np.isnan(fields["pr"])
    for name in {"qsat", "derived_qsat"} & set(fields):
        is_invalid = is_invalid | np.isnan(fields[name])
    if "group" in variables:
        is_invalid = is_invalid | (variables["group"] != schema.group)
    labels = xr.apply_ufunc(schema.regimes.encode_labels, variables["label"], keep_attrs=False)
    fields["label"] = labels | -is_invalid.astype(np.int8)  # -1 has all bits set.

    kept_sizes = schema.member_sizes | {dim: is_invalid.sizes[dim] for dim in schema.cell_dims}
    sizes, climate = schema.pooled_sizes | kept_sizes, xr.Dataset()
    fields.update({name: variables[name] for name in PROFILE_NAMES if name in variables})
    for name, field in fields.items():
        field = field.set_dims({**field.sizes, **sizes}).transpose(*sizes, ...)
        dims, shape = (part[len(schema.pooled_sizes) :] for part in (field.dims, field.shape))
        climate[name] = (SAMPLE_DIM, *dims), field.values.reshape(-1, *shape)
    steps = np.arange(schema.sample_count) * len(schema.durations) // schema.sample_count
    areas, months = (
        variable.set_dims(schema.pooled_sizes).values.flatten()
        for variable in (schema.areas, schema.months)
    )
    climate = climate.assign(
        step=(SAMPLE_DIM, steps),
        duration=(SAMPLE_DIM, schema.durations[steps] * areas),
        month=(SAMPLE_DIM, months),
    )
    return climate.assign_attrs(regime_count=len(schema.regimes))


def sum_samples(climate: xr.Dataset, name: str | None, periods: np.ndarray) -> xr.DataArray:
    """Sum a variable, or else 1, over the valid samples of each period and regime, by duration."""
    labels, k = climate["label"], climate.attrs["regime_count"]
    flat_labels = labels.values.reshape(len(labels), -1)
    values = np.broadcast_to(1.0, labels.shape) if name is None else climate[name].values
    durations = climate["duration"].values
    sums = sum_by_period(values.reshape(flat_labels.shape), flat_labels, periods, durations, k)
    return xr.DataArray(
        sums.reshape(-1, k, *labels.shape[1:]), dims=(PERIOD_DIM, "regime", *labels.dims[1:])
    )


def compute_daily_means(climate: xr.Dataset, days: np.ndarray) -> np.ndarray:
    """Return the regime frequencies, precipitation and humidity as (series, cell, day)."""
    days = days[climate["step"].values]
    durations = sum_samples(climate, None, days)
    names = [name for name in ("pr", "qsat", "derived_qsat") if name in climate]
    sums = [sum_samples(climate, name, days).sum("regime", skipna=False) for name in names]
    means = xr.concat([durations, *sums], "regime") / durations.sum("regime", skipna=False)
    return means.values.reshape(*means.shape[:2], -1).transpose(1, 2, 0)


def _sum_periods(
    climate: xr.Dataset, resamples: Resamples
) -> tuple[xr.Dataset, dict[str, MonthlyMeans]]:
    """Return the durations and counts of the valid samples, and the surface variables' means."""
    periods, sums = split_periods(climate, resamples)

    def sum_by_resample(values: xr.Variable) -> xr.Variable:
        return xr.dot(values, sums.variables["weight"], dim=PERIOD_DIM, optimize=True)

    def sum_all_regimes(samples: xr.Dataset, name: str | None) -> xr.Variable:
        return sum_samples(samples, name, periods).variable.sum("regime", skipna=False)

    by_regime = sum_samples(climate, None, periods).variable
    duration, regime_duration = by_regime.sum("regime", skipna=False), sum_by_resample(by_regime)
    total = counts = regime_duration.sum("regime", skipna=False)
    if (climate["duration"].values != 1).any():
        unweighted = climate.assign(duration=xr.ones_like(climate["duration"]))
        counts = sum_by_resample(sum_all_regimes(unweighted, None))
    sums = sums.assign(
        duration=duration,
        month_duration=sum_by_month(duration, sums["month"].values),
        regime_duration=regime_duration,
        total_duration=total,
        samples=counts,
    )
    names = [name for name in ("qsat", "derived_qsat", "temperature") if name in climate]
    return sums, {n: MonthlyMeans.from_sums(sum_all_regimes(climate, n), sums) for n in names}


def compute_cell_statistics(
    climates: Sequence[xr.Dataset],
    resamples: Sequence[Resamples],
    schema: ClimateSchema,
    options: Options,
) -> xr.Dataset:
    """Return the statistics from which the terms follow, along ``climate`` and ``resample``.

    ``heavy`` is the quantile, or the mean beyond it. The next three are of samples scaled to the
    warm climate's humidity: ``scaled`` is the same statistic, ``reweighted`` is that with the
    other climate's regime probabilities, and ``influence`` is the mean of its influence function
    over each regime. ``probability``, ``samples``, ``qsat`` and ``warming`` complete them.
    ``month_counts`` is the number of cells with samples in each month, of those in both climates.
    """
    sums, means = zip(*map(_sum_periods, climates, resamples), strict=True)
    statistics = _compute_heavy(climates, sums, means, resamples, schema, options)
    probabilities = [one["regime_duration"] / one["total_duration"] for one in sums]
    statistics["probability"] = xr.concat(probabilities, "climate")
    statistics["samples"] = xr.concat([one["samples"] for one in sums], "climate")
    if options.warming is not None:
        statistics["warming"] = xr.full_like(sums[0]["samples"], options.warming)
    elif "temperature" in means[0]:
        control, warm = (one["temperature"].resample_mean() for one in means)
        statistics["warming"] = warm - control
    required = xr.DataArray(list(map(compute_minimum_samples, options.levels)), dims="quantile")
    is_sampled = select_record(statistics["samples"]) >= required
    statistics["heavy"] = statistics["heavy"].where(is_sampled & statistics["qsat"].notnull())

    has_month = xr.concat([one["month_duration"] > 0 for one in sums], "climate")
    has_month = has_month & has_month.any(MONTH_DIM).all("climate")
    statistics["month_counts"] = has_month.sum(has_month.dims[2:])
    return statistics.assign_coords(climate=list(CLIMATES))


def _compute_heavy(
    climates: Sequence[xr.Dataset],
    sums: Sequence[xr.Dataset],
    means: Sequence[dict[str, MonthlyMeans]],
    resamples: Sequence[Resamples],
    schema: ClimateSchema,
    options: Options,
) -> xr.Dataset:
    """Return ``heavy``, ``scaled``, ``reweighted``, ``influence`` and ``qsat``."""
    control, warm = (
        {n: one[n].resample_mean() for n in one if n != "temperature"} for one in means
    )
    qsat = resolve_mean_humidity(control, warm, warming=options.warming)
    ratio = qsat.isel(climate=1) / qsat.isel(climate=0)
    record_ratio, source = select_record(ratio).fillna(1), schema.seasonal_humidity
    pattern = xr.DataArray([np.nan], dims=MONTH_DIM)
    if source is not None:
        pattern = compute_ratio_pattern(means[0][source], means[1][source], schema.is_multiyear)

    arguments = [record_ratio, pattern.fillna(1)]
    for climate, one in zip(climates, sums, strict=True):
        arguments += [climate[name] for name in ("pr", "label", "step", "duration", "month")]
        arguments += [one["regime_duration"], one["samples"]]
    statistic_dims = ["climate", "quantile", "resample"]
    heavy, scaled, reweighted, influence, month_shares = xr.apply_ufunc(
        partial(_reweight_arrays, resamples, options.levels, options.numpy_method),
        *arguments,
        input_core_dims=[[], [MONTH_DIM]]
        + 2 * (5 * [[SAMPLE_DIM]] + [["resample", "regime"], ["resample"]]),
        output_core_dims=3 * [statistic_dims]
        + [["climate", "regime", "quantile", "resample"], ["quantile", MONTH_DIM, "resample"]],
        exclude_dims={SAMPLE_DIM, MONTH_DIM},
    )

    # Each cell is sorted once, with the record's ratios. A resample's own ratios enter as one
    # factor, in which each month counts by its share of the heavy precipitation.
    factor = ratio / record_ratio
    if source is not None:
        before, after = (one[source].resample_growth(month_shares) for one in means)
        factor = (after / before).where(pattern.notnull().any(MONTH_DIM), factor)
    factor = xr.concat([factor, xr.ones_like(factor)], "climate")
    return xr.Dataset(
        {
            "heavy": heavy,
            "scaled": scaled * factor,
            "reweighted": reweighted * factor,
            "influence": influence * factor,
            "qsat": qsat,
        }
    )


def _reweight_arrays(
    resamples: Sequence[Resamples],
    levels: Sequence[float],
    method: str | None,
    ratios: np.ndarray,
    pattern: np.ndarray,
    *arrays: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return the unscaled statistic and ``reweight_climates``, given seven arrays per climate.

    The control's samples are scaled by each cell's entry in ``ratios``, times its ``pattern``.
    """
    climates = []
    for resample, climate in zip(resamples, [arrays[:7], arrays[7:]], strict=True):
        values, labels, steps, durations, months, regime_durations, counts = climate
        values, labels = (np.moveaxis(a, -1, 0).reshape(len(steps), -1) for a in (values, labels))
        values, labels = transpose_samples(values, labels)
        # Copies are contiguous and writable, so the kernels are compiled for one signature.
        samples = SampleSet(
            values=values,
            labels=labels,
            indices=np.broadcast_to(np.arange(len(steps)), values.shape),
            scales=np.ones(len(values)),
            regime_durations=regime_durations.reshape(-1, *regime_durations.shape[-2:]).copy(),
            sample_counts=counts.reshape(-1, counts.shape[-1]).copy(),
            periods=resample.periods[steps],
            durations=durations.copy(),
            months=months.copy(),
            period_weights=resample.weights.copy(),
        )
        climates.append(samples)
    control, warm = climates
    scaled = control._replace(scales=ratios.flatten())
    if is_seasonal := (pattern != 1).any():
        factors = pattern.reshape(len(control.values), -1).copy()
        scaled = scaled._replace(values=scale_by_month(control.values, control.months, factors))
    own, *others = reweight_climates([scaled, warm], levels, method)
    heavy = own.copy()
    if is_seasonal:
        heavy[:, 0] = compute_statistic(control, levels, method)
    else:
        heavy[:, 0] /= scaled.scales[:, None, None]
    shape = arrays[0].shape[:-1]
    return tuple(result.reshape(*shape, *result.shape[1:]) for result in (heavy, own, *others))
