"""The scaling of O'Gorman and Schneider (2009): each sample's estimate, and the decomposition."""

__lazy_modules__ = ["xregime.decomposition.scaling_kernels"]

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from xregime.cf.axes import find_axis_mismatch
from xregime.cf.heights import convert_levels
from xregime.cf.labels import make_sample_coords
from xregime.cf.metadata import Data
from xregime.cf.missing import compute_range
from xregime.cf.surface import find_pressure
from xregime.cf.units import find_mm_per_day_conversion
from xregime.cf.variables import as_dataset
from xregime.chunking.blocks import BLOCK_BYTES, chunk_variable
from xregime.chunking.threads import compute_collections
from xregime.decomposition.profiles import (
    LEVEL_DIM,
    PROFILE_NAMES,
    apply_to_profiles,
    extract_profiles,
)
from xregime.decomposition.scaling_kernels import (
    average_tail,
    convert_to_omega,
    integrate_condensation,
)
from xregime.statistics.bootstrap import Resamples, select_record

#: The labels of one regime, which mark the samples whose profiles are complete.
VALIDITY_NAME = "_has_profiles"
MIN_TEMPERATURE = 80.0  # K
MID_TROPOSPHERE = 50_000.0  # Pa
SURFACE_PRESSURE_RANGE = 2e4, 1.2e5  # Pa


def estimate_precipitation(data: Data, omega: str | None, temperature: str | None) -> xr.DataArray:
    """Return each sample's estimate in kg m-2 s-1, which is lazy if the data is on dask."""
    dataset = as_dataset(data)
    profiles, field, _ = extract_profiles(dataset, omega, temperature)
    estimate = _estimate_lazily(profiles)
    if all(variable.chunks is None for variable in dataset.variables.values()):
        estimate.data = compute_collections(estimate.data, local=True, description="Profiles")[0]
    attrs = {
        "units": "kg m-2 s-1",
        "long_name": "precipitation estimated by the scaling",
        "quantity": "precipitation",
    }
    coords = make_sample_coords(dataset, estimate.dims, field)
    return xr.DataArray(estimate.data, coords, estimate.dims, "estimated_precipitation", attrs)


def _estimate_lazily(profiles: dict[str, xr.Variable]) -> xr.Variable:
    motion, *others = profiles.values()
    if all(variable.chunks is None for variable in profiles.values()):  # Chunks use all cores.
        motion = chunk_variable(motion, [LEVEL_DIM], BLOCK_BYTES // 8)
    return apply_to_profiles(partial(_estimate_block, "_w" in profiles), [motion, *others], [])


@np.errstate(all="ignore")
def _estimate_block(is_w: bool, *arrays: np.ndarray) -> np.ndarray:
    return _integrate_profiles(*_prepare_profiles(is_w, *arrays))


def _integrate_profiles(
    omega: np.ndarray, ta: np.ndarray, pa: np.ndarray, ps: np.ndarray
) -> np.ndarray:
    """Return S for arrays that broadcast together, of which all but ``ps`` have the levels last."""
    *profiles, ground = np.broadcast_arrays(omega, ta, pa, ps[..., None])
    *shape, level_count = ground.shape
    # Copies are contiguous and writable, so the kernel is compiled once for each dtype.
    omega, ta, pa = (profile.copy().reshape(-1, level_count) for profile in profiles)
    return integrate_condensation(omega, ta, pa, ground[..., 0].flatten()).reshape(shape)


def _prepare_profiles(
    is_w: bool, motion: np.ndarray, ta: np.ndarray, pa: np.ndarray, ps: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Check a block's values, and return bottom-up omega, temperature and pressure, and ``ps``."""
    if (minimum := compute_range(ta)[0]) < MIN_TEMPERATURE:
        raise ValueError(f"The temperature reaches {minimum:g} K. Check its 'units' attribute.")
    if (top := compute_range(pa)[0]) > MID_TROPOSPHERE:
        raise ValueError(
            f"The highest level is at {top / 100:g} hPa, but the scaling integrates up to the "
            "tropopause. Keep all the levels of the troposphere, and check their 'units'."
        )
    low, high = SURFACE_PRESSURE_RANGE
    if (invalid := ps[(ps < low) | (ps > high) & np.isfinite(ps)]).size:
        raise ValueError(f"The surface pressure is {invalid[0]:g} Pa. Check its 'units' attribute.")
    if np.nansum(np.diff(np.fmax.reduce(pa, tuple(range(pa.ndim - 1)), initial=np.nan))) > 0:
        motion, ta, pa = motion[..., ::-1], ta[..., ::-1], pa[..., ::-1]
    return convert_to_omega(motion, ta, pa) if is_w else motion, ta, pa, ps


def add_profiles(control: xr.Dataset, warm: xr.Dataset) -> list[xr.Dataset]:
    """Return both climates with the variables of ``PROFILE_NAMES`` and ``VALIDITY_NAME``."""
    if bool(find_pressure(control)) != bool(find_pressure(warm)):
        raise ValueError(
            "Only one climate has a surface pressure, so the scaling would integrate the other "
            "below the ground and report that as a change. Give it to both, or to neither."
        )
    datasets, axes = [], []
    for dataset in (control, warm):
        profiles, _, levels = extract_profiles(dataset)
        labels = _estimate_lazily(profiles) * 0
        labels.attrs = {"flag_values": [0]}
        profiles = {name: xr.Variable(v.dims, v.data) for name, v in profiles.items()}
        datasets.append(dataset.assign(profiles | {VALIDITY_NAME: labels}))
        axes.append(levels)
    units = {converted[1] for axis in axes if (converted := convert_levels(axis))}
    if find_axis_mismatch(*axes) or len(units) > 1:
        raise ValueError(
            "method='scaling' combines the climates level by level, but their levels along "
            f"{axes[0].name!r} and {axes[1].name!r} differ. Interpolate one to the other's levels."
        )
    return datasets


@np.errstate(all="ignore")
def compute_scaling_statistics(
    statistics: xr.Dataset,
    climates: Sequence[xr.Dataset],
    resamples: Sequence[Resamples],
    units: str | None,
) -> xr.Dataset:
    """Replace the quantile ``heavy`` by the mean at or beyond it, and add S in ``units``.

    ``estimate`` is S of that tail's mean profiles. ``mixed_estimate`` is S of the control's omega
    with the warm climate's temperature and pressure.
    """
    control, warm = (
        _average_tail(climate, statistics["heavy"].isel(climate=index, drop=True), resamples[index])
        for index, climate in enumerate(climates)
    )
    convert = find_mm_per_day_conversion(units)
    factor = 86400 / convert.factor if convert else 1

    def estimate_tail(omega: xr.DataArray, means: list[xr.DataArray]) -> xr.DataArray:
        arrays, core_dims = [omega, *means[2:]], 3 * [[LEVEL_DIM]] + [[]]
        return factor * xr.apply_ufunc(_integrate_profiles, *arrays, input_core_dims=core_dims)

    estimates = [estimate_tail(means[1], means) for means in (control, warm)]
    return statistics[[name for name in ("samples", "warming") if name in statistics]].assign(
        heavy=xr.concat([control[0], warm[0]], "climate"),
        estimate=xr.concat(estimates, "climate"),
        mixed_estimate=estimate_tail(control[1], warm),
    )


def _average_tail(
    climate: xr.Dataset, thresholds: xr.DataArray, resamples: Resamples
) -> list[xr.DataArray]:
    """Return the tail means of precipitation, omega, temperature, pressure and surface pressure."""
    rate, periods = climate["pr"].where(climate["label"] >= 0), resamples.periods[climate["step"]]
    stored = [climate[name] for name in PROFILE_NAMES if name in climate]
    prepared = _prepare_profiles("_w" in climate, *(array.values for array in stored))
    sample_dim, durations, means = rate.dims[0], climate["duration"].values, []
    for values in (rate.values[..., None], *prepared[:3], prepared[3][..., None]):
        mean = xr.apply_ufunc(
            partial(average_tail, periods, durations, resamples.weights),
            xr.DataArray(values, dims=(*rate.dims, LEVEL_DIM)),
            rate,
            thresholds,
            input_core_dims=[[sample_dim, LEVEL_DIM], [sample_dim], ["resample"]],
            output_core_dims=[["resample", LEVEL_DIM]],
            vectorize=True,
        )
        means.append(mean.squeeze(LEVEL_DIM) if values.shape[-1] == 1 else mean)
    return means


def compute_scaling_terms(control: xr.Dataset, warm: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the total and its three terms, which are all NaN unless every S is positive."""
    before, mixed, after = control["estimate"], warm["mixed_estimate"], warm["estimate"]
    # The record decides, so that the area means of all resamples are over the same cells.
    is_valid = select_record((before > 0) & (mixed > 0) & (after > 0)) & (before > 0)
    efficiency = control["heavy"] / before.where(is_valid)
    return {
        "total": (warm["heavy"] - control["heavy"]).where(is_valid),
        "thermodynamic": efficiency * (mixed - before),
        "dynamic": efficiency * (after - mixed),
        "efficiency": warm["heavy"] - efficiency * after,
    }
