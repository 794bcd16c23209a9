"""Find precipitation, near-surface temperature and surface pressure, with one value per sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from xregime.cf.conventions import QUANTITIES, normalize_name
from xregime.cf.coordinates import find_distance_dims, find_time_method, get_cut_kind
from xregime.cf.metadata import get_attribute, get_units
from xregime.cf.missing import (
    MIN_PRECIPITATION,
    SENTINELS,
    MissingValueMask,
    mask_missing_values,
    unpack_array,
)
from xregime.cf.precipitation import (
    find_averaging_interval,
    find_precipitation_candidates,
    read_rate,
)
from xregime.cf.units import Conversion, find_mm_per_day_conversion, require_conversion
from xregime.cf.variables import (
    VariableMatch,
    as_dataset,
    ensure_lazy,
    find_candidates,
    format_names,
    get_variable,
    require_single_match,
)
from xregime.cf.vertical import find_upper_air_evidence, is_single_level

_EXTREME_METHODS = {"tasmax": "maximum", "tasmin": "minimum"}
_PHYSICAL_LIMITS = {"K": (150.0, 360.0), "Pa": (2e4, 1.2e5)}


@dataclass(frozen=True)
class SurfaceVariable:
    """A variable as stored, with the masking and unit conversion that its blocks need."""

    match: VariableMatch
    variable: xr.Variable
    #: The units that ``clean_block`` returns.
    units: str | None
    #: The exact quantity, such as "skin temperature".
    kind: str
    conversion: Conversion = field(default_factory=Conversion)
    #: The physical range. A value outside it raises an error that ends with ``remedy``.
    limits: tuple[float, float] = (-math.inf, math.inf)
    remedy: str = "Check its 'units' attribute, and mask any fill values."
    #: The days that each value of precipitation averages: 0 if instantaneous, None if unknown.
    interval: float | None = None

    @property
    def name(self) -> str:
        return str(self.match)

    def clean_block(self, block: np.ndarray) -> np.ndarray:
        """Mask the missing values in a block of ``variable``, convert it and check its range."""
        mask = MissingValueMask.from_variable(self.variable, self.match.names[0])
        low, high = self.limits
        # An absolute pressure, unlike an anomaly, can't be -999 Pa.
        sentinels = {value for value in SENTINELS if not low < self.conversion(value) < high}
        mask = replace(mask, sentinels=(*sentinels, *mask.sentinels))
        values, value_range = mask.mask_with_range(block)
        minimum, maximum = np.sort(self.conversion(np.array(value_range, values.dtype)))
        if minimum <= low or maximum >= high:
            raise ValueError(
                f"{self.name!r} reaches {minimum if minimum <= low else maximum:g} "
                f"{self.units or ''}, outside the plausible {low:g} to {high:g}. {self.remedy}"
            )
        return self.conversion(values)


def reduce_to_samples(array: xr.DataArray, labels: xr.DataArray | None) -> xr.DataArray:
    """Average ``array`` across each section or patch, if it has more points than ``labels``."""
    array = unpack_array(array)
    if labels is None:
        return array
    array = array.isel({d: 0 for d in array.dims if d not in labels.dims and array.sizes[d] == 1})
    extra_dims = [dim for dim in array.dims if dim not in labels.dims]
    is_patch = bool(extra_dims) and all(get_cut_kind(array, dim) == "patch" for dim in extra_dims)
    if is_patch or (len(extra_dims) == 1 and extra_dims == find_distance_dims(array)):
        masked = mask_missing_values(ensure_lazy(array.variable), array.name)
        return xr.DataArray(masked, name=array.name).mean(extra_dims, skipna=False, keep_attrs=True)
    return array


def find_precipitation(
    dataset: xr.Dataset, name: str | None = None, labels: xr.DataArray | None = None
) -> SurfaceVariable:
    """Return the precipitation rate: the total or the sum of components, from rates or amounts."""
    if name is not None:
        matches = [VariableMatch((get_variable(dataset, name, "precip").name,), "precip=")]
    else:
        label_name = None if labels is None else labels.name
        matches = find_precipitation_candidates(dataset, lambda array: array.name != label_name)
    match = require_single_match(dataset, matches, "precipitation", "Name it with precip=.")
    rate = read_rate(dataset, match)
    variable, units = reduce_to_samples(rate, labels).variable, get_units(rate)
    sizes = {} if labels is None else labels.sizes
    if absent_dims := [dim for dim, size in sizes.items() if dim not in variable.dims and size > 1]:
        raise ValueError(
            f"{str(match)!r} ({format_names(variable.dims)}) lacks the labels' "
            f"{format_names(absent_dims)}. Each label needs its own precipitation value."
        )
    minimum = MIN_PRECIPITATION / (find_mm_per_day_conversion(units) or Conversion()).factor
    remedy = (
        "Precipitation can't be so negative. If it comes from a running total, that was reset by "
        "a restart or emptied into a bucket: open each run on its own, and keep any bucket "
        "counters. Otherwise mask it, or .clip(min=0)."
    )
    return SurfaceVariable(
        match,
        variable,
        units,
        "precipitation",
        limits=(minimum, math.inf),
        remedy=remedy,
        interval=find_averaging_interval(dataset, rate),
    )


def _get_extreme_method(array: xr.DataArray) -> str:
    """Return "maximum" or "minimum" if ``array`` is such a statistic over time, or else ""."""
    method = _EXTREME_METHODS.get(normalize_name(array.name), find_time_method(array))
    return method if method in _EXTREME_METHODS.values() else ""


def find_temperature(dataset: xr.Dataset, labels: xr.DataArray | None = None) -> SurfaceVariable:
    """Return the near-surface air temperature, or else the skin temperature, in kelvin."""

    def is_near_surface(array: xr.DataArray) -> bool:
        return find_upper_air_evidence(array) is None

    air = find_candidates(
        dataset, "tas", lambda a: is_near_surface(a) and not _get_extreme_method(a)
    )
    air = air or find_candidates(dataset, "tas", is_near_surface)
    matches = air or find_candidates(dataset, "ts", is_single_level)
    if not matches:
        names = [match.names[0] for match in find_candidates(dataset, "tas", lambda a: a.ndim > 0)]
        reasons = [f"; {n!r} isn't one, as {find_upper_air_evidence(dataset[n])}" for n in names]
        raise ValueError(
            f"There is no near-surface temperature (such as 'tas'){''.join(reasons[:3])}. "
            "Add it, or pass qsat= for both climates, or the control's qsat= with warming=."
        )
    method = _get_extreme_method(dataset[matches[0].names[0]])
    kind = f"{method} {'air' if air else 'skin'} temperature".strip()
    return _make_surface_variable(dataset, matches, "tas", kind, labels)


def find_pressure(
    dataset: xr.Dataset, labels: xr.DataArray | None = None
) -> SurfaceVariable | None:
    """Return the surface pressure in pascals, or None if the data has none."""
    if matches := find_candidates(dataset, "ps", is_single_level):
        return _make_surface_variable(dataset, matches, "ps", "surface pressure", labels)
    return None


def _make_surface_variable(
    dataset: xr.Dataset,
    matches: list[VariableMatch],
    role: str,
    kind: str,
    labels: xr.DataArray | None,
) -> SurfaceVariable:
    remedy = "Drop all but one from the Dataset, or pass qsat=."
    match = require_single_match(dataset, matches, QUANTITIES[role].description, remedy)
    array, units = reduce_to_samples(dataset[match.names[0]], labels), str(QUANTITIES[role].units)
    conversion = require_conversion(array, units)
    return SurfaceVariable(match, array.variable, units, kind, conversion, _PHYSICAL_LIMITS[units])


def check_same_temperature_kind(temperatures: Sequence[SurfaceVariable]) -> None:
    if len({temperature.kind for temperature in temperatures}) > 1:
        kinds = " and the other ".join(f"{t.kind} ({t.name!r})" for t in temperatures)
        raise ValueError(
            f"One climate has {kinds}, whose difference isn't warming. Give both the same one."
        )


def wrap_saturation_humidity(qsat: xr.DataArray) -> SurfaceVariable:
    """Return the user's ``qsat`` as a surface variable in kg/kg."""
    match, conversion = VariableMatch(("qsat",), "qsat="), require_conversion(qsat, "kg kg-1")
    kind, limits = "saturation humidity", (0.0, math.inf)
    return SurfaceVariable(match, qsat.variable, "kg/kg", kind, conversion, limits)


def is_precipitation(array: xr.DataArray) -> bool:
    """Return whether the metadata says so. Units aren't enough, since m/s may also be wind."""
    dataset = as_dataset(array.reset_coords(drop=True))
    is_marked = get_attribute(array, "quantity") == "precipitation"
    return is_marked or bool(find_candidates(dataset, "pr"))
