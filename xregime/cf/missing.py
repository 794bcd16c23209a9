"""Convert every kind of missing value to NaN, and confine NaN to its own sample.

Whether a value is missing depends only on that value and on its variable's metadata and role.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xregime.cf.conventions import QUANTITIES
from xregime.cf.metadata import Array, get_attribute, get_units
from xregime.cf.units import Conversion, find_conversion, find_water_conversion
from xregime.cf.variables import identify_role
from xregime.validation import emit_warning

_PACKING_ATTRS = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"}
#: Quantities that can't be zero throughout a section, unlike rain, cloud or cross-section wind.
NONZERO_QUANTITIES = ("w", "ta", "theta", "hus")
#: In mm/day. Packing and spectral transforms leave small negative values, but none below this.
MIN_PRECIPITATION = -1.0
#: More distinct values than this outside a valid range are measurements, and not flags.
_MAX_FLAG_COUNT = 20
_MAX_MAGNITUDE = 1e29
#: Fill values that files use without declaring them. ``_MAX_MAGNITUDE`` covers 1e30 and above.
SENTINELS = (
    *(-(10.0**digits) + last for digits in range(3, 8) for last in (1, 0.1, 0.01)),
    *(-99.9, -99.99, -8888, -888888, -32767, -32768, -9.99e8, -1e9, -1e10, -(2**30), -(2**31)),
    *(9999, 9999.9, 99999, 999999, 32767, 65535, 9.99e8, 2**31, 1e15, 1e20, -1e20, 9.999e20),
)
#: Radar and gauge products flag missing coverage with these.
_PRECIPITATION_SENTINELS = (-1, -2, -3, -9, -99)
#: Each role's largest physical magnitude, in the units of ``QUANTITIES``. The range is symmetric,
#: because anomalies keep their variable's name and attributes.
_PHYSICAL_MAGNITUDES = {
    "w": 200.0,
    **dict.fromkeys(["ua", "va"], 400.0),
    **dict.fromkeys(["ta", "tas", "ts"], 700.0),
    "theta": 2e4,
    "hus": 50.0,  # Files often label g/kg as kg/kg, or as 1.
    "ps": 2e7,  # Pascals that are labelled as hPa raise an error later instead.
    "pr": 1e5,
    "amount": 1e7,
}
#: Data without units may be in a smaller multiple, such as g/kg.
_MIN_UNITLESS_MAGNITUDE = 2000.0
#: By units, the range in which a sentinel is an ordinary value, such as 99,999 Pa.
_ORDINARY_RANGES = {
    "Pa": (-8000.0, 1.2e5),
    "m": (-200.0, 2e5),
    "m2 s-2": (-5000.0, 2e6),
    "W m-2": (-500.0, 2000.0),
    **dict.fromkeys(["W", "J", "kg", "kg s-1", "m2", "m3", "m3 s-1", "s"], (0.0, 1e19)),
}


def unpack_array(array: xr.DataArray) -> xr.DataArray:
    """Lazily decode a variable of a file that was opened with ``mask_and_scale=False``."""
    if _PACKING_ATTRS.isdisjoint(array.attrs):
        return array
    packed = xr.Dataset({"packed": array.variable.drop_encoding()})
    decoded = xr.decode_cf(packed, decode_times=False, decode_timedelta=False, decode_coords=False)
    return decoded["packed"].rename(array.name).assign_coords(array.coords)


def is_missing(values: np.ndarray) -> np.ndarray:
    """Flag the missing values of categorical data, in which a negative sentinel is never valid."""
    with np.errstate(over="ignore"):
        is_sentinel = np.isin(values.astype(np.float32), np.array(SENTINELS, np.float32)) & (
            values < 0
        )
    return is_sentinel | ~(np.abs(values) < 1e15)


def compute_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum of floats, skipping NaN; both are NaN if nothing is left."""
    minimum = np.fmin.reduce(values, None, initial=np.nan)
    return float(minimum), float(np.fmax.reduce(values, None, initial=np.nan))


def mask_fill_values(block: np.ndarray) -> np.ndarray:
    """Replace infinities and sentinels with NaN, in a variable without metadata."""
    return MissingValueMask()(block)


@dataclass(frozen=True)
class MissingValueMask:
    """Converts a block of one variable to floats, with NaN for every kind of missing value."""

    #: The declared range, and the physical range of the variable's role, in its own units.
    valid_range: tuple[float, float] = (-math.inf, math.inf)
    physical_range: tuple[float, float] = (-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    sentinels: tuple[float, ...] = SENTINELS
    role: str | None = None
    #: Arithmetic keeps attributes, so the valid range is reliable only straight from a file.
    is_from_file: bool = False
    #: The value that the zero bytes at the end of a truncated file decode to.
    blank_value: float = 0.0

    @classmethod
    def from_variable(cls, array: Array, name: Hashable = None) -> MissingValueMask:
        """Read the metadata of ``array``. A Variable needs its ``name`` to identify its role."""
        role = identify_role(array, array.name if isinstance(array, xr.DataArray) else name)
        units = get_units(array)
        return cls(
            _read_valid_range(array),
            _get_physical_range(role, units),
            _select_sentinels(role, units),
            role,
            not array.encoding.keys().isdisjoint(["source", "dtype"]),
            float(np.ravel(array.encoding.get("add_offset", 0))[0]),
        )

    def __call__(self, block: np.ndarray) -> np.ndarray:
        block = _to_floats(block)
        return self._mask_block(block, *compute_range(block))

    def mask_with_range(self, block: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
        """Return the masked block, and the ``compute_range`` of what remains."""
        block = _to_floats(block)
        masked = self._mask_block(block, *(value_range := compute_range(block)))
        return masked, value_range if masked is block else compute_range(masked)

    def _mask_block(self, block: np.ndarray, minimum: float, maximum: float) -> np.ndarray:
        """Return ``block`` itself, without reading it, if its range excludes missing values."""
        low = max(self.valid_range[0], self.physical_range[0])
        high = min(self.valid_range[1], self.physical_range[1])
        first, last = minimum - 1e-6 * abs(minimum), maximum + 1e-6 * abs(maximum)
        if sentinels := [value for value in self.sentinels if first <= value <= last]:
            with np.errstate(over="ignore"):
                is_sentinel = np.isin(
                    block.astype(np.float32, copy=False), np.array(sentinels, np.float32)
                )
            block = _replace_with_nan(block, is_sentinel)
        if minimum < low or maximum > high:
            is_outside = (block < np.float64(low)) | (block > np.float64(high))
            self._check_stale_metadata(block[is_outside])
            block = _replace_with_nan(block, is_outside)
        return block

    def _check_stale_metadata(self, outside: np.ndarray) -> None:
        """Report values ``outside`` the ranges that look like measurements, and not like flags."""
        low, high = self.physical_range
        measurements = outside[
            (outside != np.round(outside)) & (low <= outside) & (outside <= high)
        ]
        if not self.is_from_file and measurements.size:
            message = (
                "Fractional values lie outside the valid range, {:g} to {:g}. After a change of "
                "units, delete the 'valid_range', 'valid_min' and 'valid_max' attributes, and mask "
                "invalid values with .where.".format(*self.valid_range)
            )
            if len(np.unique(measurements)) > _MAX_FLAG_COUNT:
                raise ValueError(message)
            emit_warning(f"{message} They are treated as missing.")
        if self.role == "pr" and ((high < outside) & (outside < 1e4 * high)).any():
            emit_warning(
                f"Precipitation above {high:g}, in its own units, is not physical and is treated "
                "as missing. Check its 'units' attribute."
            )

    def mask_blank_sections(self, sections: np.ndarray, name: str) -> np.ndarray:
        """Replace all-zero sections of a (sample, row, column) array with NaN, and warn."""
        if math.prod(sections.shape[1:]) < 16:  # So few values may all be zero by chance.
            return sections
        # One row rules out almost every section, without a pass over the whole batch.
        is_blank = (sections[:, sections.shape[1] // 4] == np.float32(self.blank_value)).all(axis=1)
        is_blank[is_blank] = (sections[is_blank] == np.float32(self.blank_value)).all(axis=(1, 2))
        if not is_blank.any():
            return sections
        emit_warning(
            f"Some snapshots of {name!r} are zero everywhere, and are treated as missing. Unless "
            "they are a run's initial state, check for a truncated or half-copied file."
        )
        return np.where(is_blank[:, None, None], np.nan, sections)


def _to_floats(block: np.ndarray) -> np.ndarray:
    return block.astype(np.result_type(block.dtype, np.float32), copy=False)


def _replace_with_nan(block: np.ndarray, is_invalid: np.ndarray) -> np.ndarray:
    """Return a copy with the same memory layout, or ``block`` itself if nothing is invalid."""
    if not is_invalid.any():
        return block
    block = np.array(block, order="K")
    block[is_invalid] = np.nan
    return block


def _get_physical_range(role: str | None, units: str | None) -> tuple[float, float]:
    if role is None:
        return -_MAX_MAGNITUDE, _MAX_MAGNITUDE
    magnitude = _PHYSICAL_MAGNITUDES[role]
    convert = find_water_conversion(QUANTITIES[role].units, units)
    if convert is None:
        convert, magnitude = Conversion(), max(magnitude, _MIN_UNITLESS_MAGNITUDE)
    return convert(-magnitude), convert(magnitude)


def _select_sentinels(role: str | None, units: str | None) -> tuple[float, ...]:
    """Return the sentinels that aren't ordinary values of a variable."""
    if role in ("pr", "amount"):
        return SENTINELS + _PRECIPITATION_SENTINELS
    if role is None and units is None:  # It may be a pressure in pascals.
        return tuple(value for value in SENTINELS if value != 99_999)
    if role in (None, "ps"):
        for ordinary_units, (low, high) in _ORDINARY_RANGES.items():
            if convert := find_conversion(units or "Pa", ordinary_units):
                return tuple(value for value in SENTINELS if not low <= convert(value) <= high)
    return SENTINELS


def _read_valid_range(array: Array) -> tuple[float, float]:
    limits = get_attribute(array, "valid_range")
    if np.size(limits) != 2:
        limits = get_attribute(array, "valid_min"), get_attribute(array, "valid_max")
    low, high = (_unpack_limit(limit, array) for limit in limits)
    if array.encoding.get("scale_factor", 1) < 0:
        low, high = high, low
    if low is not None and high is not None and low > high:
        return -math.inf, math.inf  # The range is unsigned, but the encoding that says so is lost.
    return (
        -math.inf if low is None else low - 1e-6 * abs(low),
        math.inf if high is None else high + 1e-6 * abs(high),
    )


def _unpack_limit(limit: object, array: Array) -> float | None:
    """Decode a limit of the valid range, which CF states in the packed integers."""
    value, encoding = np.ravel(np.asarray(limit))[0], array.encoding
    if not isinstance(value, np.number):
        return None
    if isinstance(value, np.integer):
        if kind := {"true": "u", "false": "i"}.get(str(encoding.get("_Unsigned")).lower()):
            value = value.astype(f"{kind}{np.dtype(encoding.get('dtype', value.dtype)).itemsize}")
        if {"scale_factor", "add_offset"} & set(encoding):
            return float(float(value) * encoding.get("scale_factor", 1)) + float(
                encoding.get("add_offset", 0)
            )
    is_packing_lost = value.itemsize <= 2 and array.dtype.kind == "f" and "dtype" not in encoding
    return None if is_packing_lost else float(value)


def mask_missing_values(variable: xr.Variable, name: Hashable = None) -> xr.Variable:
    """Return the variable ``name`` as floats with NaN for every missing value; lazy if it is."""
    mask = MissingValueMask.from_variable(variable, name)
    dtype = np.result_type(variable.dtype, np.float32)
    masked = xr.apply_ufunc(mask.__call__, variable, dask="parallelized", output_dtypes=[dtype])
    attrs = {key: value for key, value in variable.attrs.items() if not key.startswith("valid_")}
    return xr.Variable(masked.dims, masked.data, attrs)


def compute_nanmean(values: np.ndarray) -> np.ndarray:
    """Return ``np.nanmean`` along the first axis, without its warning for all-NaN slices."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0, dtype=float) / (~np.isnan(values)).sum(axis=0)


def is_complete(batch: np.ndarray) -> np.ndarray:
    """Return whether each sample along the first axis is free of NaN."""
    return ~np.isnan(batch.max(axis=tuple(range(1, batch.ndim))))


def apply_to_complete(
    function: Callable[[np.ndarray], np.ndarray], batch: np.ndarray
) -> np.ndarray:
    """Return ``function(batch)``, with NaN for the samples that contain NaN."""
    complete = is_complete(batch)
    if complete.all():
        return function(batch)
    filled = batch.copy()
    filled[~complete] = 0
    result = function(filled)
    result[~complete] = np.nan
    return result
