"""Compiled loops of the O'Gorman and Schneider (2009) scaling. Profiles are bottom-up, in SI."""

import numba
import numpy as np

from xregime.cf.heights import GRAVITY
from xregime.chunking.jit import compile_kernel

# The constants of O'Gorman's code, so that published values are reproduced.
R_DRY, R_VAPOR, CP_DRY, CP_VAPOR = 287.04, 461.5, 3.5 * 287.04, 1870.0  # J kg-1 K-1
EPSILON = R_DRY / R_VAPOR
TRIPLE_POINT, MIXED_PHASE_RANGE = 273.16, 23.0  # K
MIN_LAPSE_RATE = 0.002  # K m-1
TOP_PRESSURE = 5000.0  # Pa
#: In Pa. A time mean lacks the levels that were below the ground at any time in its interval.
GROUND_TOLERANCE = 3000.0


@compile_kernel
def _evaluate_tetens(temperature: float, factor: float, offset: float) -> tuple[float, float]:
    """Return a saturation vapor pressure in Pa, and its derivative in Pa K-1."""
    inverse = 1 / (temperature - offset)
    pressure = 611.21 * np.exp(factor * (temperature - TRIPLE_POINT) * inverse)
    return pressure, pressure * factor * (TRIPLE_POINT - offset) * inverse**2


@compile_kernel
def _compute_saturation(temperature: float) -> tuple[float, float, float]:
    """Return the mixed-phase saturation vapor pressure, its derivative, and the latent heat."""
    ramp = min(max(1 + (temperature - TRIPLE_POINT) / MIXED_PHASE_RANGE, 0.0), 1.0)
    liquid, liquid_slope = _evaluate_tetens(temperature, 17.502, 32.19) if ramp > 0 else (0.0, 0.0)
    ice, ice_slope = _evaluate_tetens(temperature, 22.587, -0.7) if ramp < 1 else (liquid, 0.0)
    fraction = ramp**2
    slope = fraction * liquid_slope + (1 - fraction) * ice_slope
    slope += 2 * ramp / MIXED_PHASE_RANGE * (liquid - ice)
    latent_heat = fraction * (2.501e6 - 2320 * (temperature - TRIPLE_POINT))
    return fraction * liquid + (1 - fraction) * ice, slope, latent_heat + (1 - fraction) * 2.834e6


@compile_kernel
def _compute_density(temperature: float, pressure: float, vapor_pressure: float) -> float:
    # Near the stratopause, the saturation vapor pressure exceeds the pressure.
    return (pressure - (1 - EPSILON) * min(vapor_pressure, pressure)) / (R_DRY * temperature)


@compile_kernel
def _compute_humidity_gradient(temperature: float, pressure: float) -> float:
    """Return the derivative of saturation specific humidity along a moist adiabat, in Pa-1."""
    vapor_pressure, slope, latent_heat = _compute_saturation(temperature)
    ratio = EPSILON * vapor_pressure / (pressure - vapor_pressure)
    heat_ratio = latent_heat * ratio / temperature
    heat_capacity = CP_DRY + ratio * CP_VAPOR
    heat_capacity += heat_ratio * latent_heat * (1 + ratio / EPSILON) / (R_VAPOR * temperature)
    density = _compute_density(temperature, pressure, vapor_pressure)
    temperature_gradient = (1 + ratio) * (1 + heat_ratio / R_DRY) / (heat_capacity * density)
    numerator = EPSILON * (pressure * slope * temperature_gradient - vapor_pressure)
    return numerator / (pressure - (1 - EPSILON) * vapor_pressure) ** 2


@compile_kernel
def _find_tropopause(temperature: np.ndarray, pressure: np.ndarray) -> int:
    """Return the highest level whose lapse rate exceeds ``MIN_LAPSE_RATE``, or the top level."""
    top = len(pressure) - 1
    for level in range(top, -1, -1):
        # This is np.gradient, with a one-sided difference also beside a missing level.
        lower, upper = max(level - 1, 0), min(level + 1, top)
        lower_step, upper_step = (
            pressure[lower] - pressure[level],
            pressure[level] - pressure[upper],
        )
        below = (temperature[lower] - temperature[level]) / lower_step
        above = (temperature[level] - temperature[upper]) / upper_step
        gradient = (below * upper_step + above * lower_step) / (lower_step + upper_step)
        if np.isnan(gradient):
            gradient = above if np.isnan(below) else below
        vapor_pressure = _compute_saturation(temperature[level])[0]
        density = _compute_density(temperature[level], pressure[level], vapor_pressure)
        if density * GRAVITY * gradient > MIN_LAPSE_RATE:
            return level
    return top


@numba.vectorize(["f4(f4, f4, f4)", "f8(f8, f8, f8)"], cache=True)
def convert_to_omega(w: float, temperature: float, pressure: float) -> float:
    """Return -rho g w, with the density of saturated air."""
    vapor_pressure = _compute_saturation(temperature)[0]
    return -GRAVITY * w * _compute_density(temperature, pressure, vapor_pressure)


@compile_kernel
def integrate_condensation(
    omega: np.ndarray, temperature: np.ndarray, pressure: np.ndarray, ground: np.ndarray
) -> np.ndarray:
    """Return S for (profile, level) values, and each profile's surface pressure."""
    estimates = np.empty(len(omega), omega.dtype)
    for i in range(len(omega)):
        estimates[i] = _integrate_profile(omega[i], temperature[i], pressure[i], ground[i])
    return estimates


@compile_kernel
def _integrate_profile(
    omega: np.ndarray, temperature: np.ndarray, pressure: np.ndarray, ground: float
) -> float:
    """Return S in kg m-2 s-1. ``ground`` is the surface pressure, or infinity if it is unknown.

    Missing levels at the bottom are below the ground. Any other that S depends on makes it NaN.
    """
    first = 0
    while np.isnan(omega[first] + temperature[first] + pressure[first]):
        if first + 2 == len(omega) or pressure[first] < ground - GROUND_TOLERANCE < np.inf:
            return np.nan
        first += 1
    tropopause, total, previous = _find_tropopause(temperature, pressure), 0.0, 0.0
    for level in range(first, len(omega)):
        integrand = 0.0
        if level <= tropopause and TOP_PRESSURE <= pressure[level] <= ground:
            gradient = _compute_humidity_gradient(temperature[level], pressure[level])
            integrand = gradient * omega[level]
        if level > first or (level > 0 and not np.isnan(pressure[level - 1])):
            total += (previous + integrand) / 2 * (pressure[level - 1] - pressure[level])
        if pressure[level] < TOP_PRESSURE:
            break
        if np.isnan(temperature[level] + ground):  # The tropopause or the ground is then unknown.
            return np.nan
        previous = integrand
    return -total / GRAVITY


@compile_kernel
def average_tail(
    periods: np.ndarray,
    durations: np.ndarray,
    period_weights: np.ndarray,
    values: np.ndarray,
    rates: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Average (sample, level) values whose ``rates`` reach each threshold, skipping NaN."""
    thresholds = thresholds - 1e-9 * np.abs(thresholds)  # A quantile may be a sample, rounded.
    sums, totals = np.zeros((2, len(thresholds), values.shape[1]))
    for sample in np.flatnonzero(rates >= np.nanmin(thresholds)):
        for resample in range(len(thresholds)):
            weight = durations[sample] * period_weights[periods[sample], resample]
            if weight > 0 and rates[sample] >= thresholds[resample]:
                for level in range(values.shape[1]):
                    if not np.isnan(values[sample, level]):
                        sums[resample, level] += weight * values[sample, level]
                        totals[resample, level] += weight
    return sums / totals
