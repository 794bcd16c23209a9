"""Plots of snapshots, profiles and the explanation of regimes."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure, SubFigure

from xregime.cf.axes import read_axis, resolve_field_dims
from xregime.cf.coordinates import find_vertical_dims, is_y_axis
from xregime.cf.fields import select_training_fields
from xregime.cf.heights import convert_levels
from xregime.cf.metadata import Data, get_text_attribute, get_units
from xregime.cf.units import find_conversion, is_length, is_pressure
from xregime.cf.variables import as_dataset, format_names
from xregime.cf.vertical import detect_vertical_direction
from xregime.grids.vertical import estimate_level_heights
from xregime.plot import layout, text
from xregime.plot.colors import assign_regime_colors, create_color_scale
from xregime.plot.layout import AXIS_KEYS, COLORBAR_KEYS, LEGEND_KEYS, PANEL_KEYS, Canvas

STATISTIC_TITLES = {
    "frequency": "Frequency",
    "rain": "Rain",
    "lifetime": "Mean spell",
    "cell_size": "Cell size",
    "cell_count": "Number of cells",
    "concentration": "Variance in the busiest quarter",
    "cover": "Cover",
    "iorg": "Iorg",
    "scai": "SCAI",
    "cop": "COP",
    "amplitude": "Amplitude",
    "elongation": "Elongation",
    "tilt": "Tilt",
    "spectrum": "Share of the variance",
}

type Dims = Sequence[Hashable] | None
type Panel = tuple[xr.DataArray, str]


def plot_snapshots(data: Data, variable: str | None, field_dims: Dims, **kwargs: Any) -> Figure:
    ((array, dims),) = select_training_fields(data, variable, field_dims)
    array = _assign_levels(array, dims[0], data)
    with layout.open_canvas("snapshots", kwargs, PANEL_KEYS | AXIS_KEYS | COLORBAR_KEYS) as canvas:
        _draw_snapshots(canvas, [[panel] for panel in _split_snapshots(array, dims)], field_dims)
    return canvas.figure


def plot_reconstruction(
    data: Data, rebuilt: Data, variable: str | None, field_dims: Dims, **kwargs: Any
) -> Figure:
    if variable is None and len(as_dataset(rebuilt)) == 1:
        variable = str(next(iter(as_dataset(rebuilt))))
    ((array, dims),) = select_training_fields(data, variable, field_dims)
    ((output, output_dims),) = select_training_fields(rebuilt, variable, field_dims)
    output = output.transpose(*array.dims, ..., missing_dims="ignore")
    array = _assign_levels(array, dims[0], data)
    output = _assign_levels(output, output_dims[0], data)
    pairs = zip(_split_snapshots(array, dims), _split_snapshots(output, output_dims), strict=True)
    rows = [
        [(original, f"Original: {title}" if title else "Original"), (decoded, "Reconstruction")]
        for (original, title), (decoded, _) in pairs
    ]
    with layout.open_canvas("reconstruction", kwargs, {"ax"} | AXIS_KEYS | COLORBAR_KEYS) as canvas:
        _draw_snapshots(canvas, rows, field_dims)
    return canvas.figure


def _assign_levels(array: xr.DataArray, dim: Hashable, data: Data) -> xr.DataArray:
    """Give numbered levels the heights or pressures that ``data`` has, or else their direction."""
    dataset, levels = as_dataset(data), array[dim]
    if dim not in find_vertical_dims(array) or is_length(levels) or is_pressure(levels):
        return array
    if dim not in dataset.dims:  # A reconstruction lies between the faces that ``data`` may lie on.
        dataset = dataset.assign(_field=array)
    try:
        axis, order = read_axis(dataset, dim, "vertical")
    except ValueError:  # The direction is unknown, and the axis shows the numbers.
        return array
    axis = estimate_level_heights(dataset, array, dim, axis)
    if convert_levels(axis) and axis.size == levels.size:
        return array.isel({dim: order}).assign_coords(axis.to_coords())
    direction = "down" if detect_vertical_direction(dataset, dim)[0] else "up"
    return array.assign_coords({dim: (dim, levels.values, levels.attrs | {"positive": direction})})


def _split_snapshots(array: xr.DataArray, field_dims: Sequence[Hashable]) -> list[Panel]:
    dims = [dim for dim in array.dims if dim not in field_dims]
    varying = [dim for dim in dims if array.sizes[dim] > 1]
    panels = layout.split_panels(array, dims)
    return [(panel, text.format_title(panel, varying)) for panel in panels]


def _draw_snapshots(canvas: Canvas, groups: list[list[Panel]], field_dims: Dims) -> None:
    """Draw each group on its own color scale, as amplitudes differ by orders of magnitude."""
    first, group_size = groups[0][0][0], len(groups[0])
    is_plan = is_y_axis(first, resolve_field_dims(first, field_dims)[0])
    columns = 2 if group_size > 1 or len(groups) > (1 if is_plan else 5) else 1
    canvas.create_panels(group_size * len(groups), columns, 2.2 if is_plan else 1.2, sharex=True)
    remaining_axes = iter(canvas.axes)
    for group in groups:
        axes, reference = [next(remaining_axes) for _ in group], group[0][0]
        scale = create_color_scale(reference.values, canvas.options, ("RdBu_r", "viridis"))
        style = canvas.merge_style(QuadMesh, rasterized=True, **scale.style)
        for (array, title), ax in zip(group, axes, strict=True):
            y_dim, x_dim = resolve_field_dims(array, field_dims)
            (y, y_label), (x, x_label) = _get_axis(array, y_dim), _get_axis(array, x_dim)
            image = ax.pcolormesh(x, y, array.transpose(y_dim, x_dim).values, **style)
            canvas.set_title(ax, title)
            _orient_y_axis(ax, array[y_dim])
            if is_plan and get_units(array[y_dim]) == get_units(array[x_dim]):
                ax.set_aspect("equal")
        label, aspect = text.format_label(reference, str(reference.name)), 18 if is_plan else 10
        scale.add_colorbar(image, axes, label, canvas.options, pad=0.02, aspect=aspect)
    canvas.set_labels(x_label, y_label)


def _get_axis(array: xr.DataArray, dim: Hashable) -> tuple[np.ndarray, str]:
    """Return a coordinate's values and label, with lengths converted to kilometers."""
    coordinate, units = array[dim], get_units(array[dim])
    if units and (convert := find_conversion(units, "km")):
        name = "height" if dim in find_vertical_dims(array) else dim
        return convert(coordinate.values), text.escape_text(f"{name} (km)")
    return coordinate.values, text.format_label(coordinate)


def _orient_y_axis(ax: Axes, levels: xr.DataArray) -> None:
    is_downward = get_text_attribute(levels, "positive").lower() == "down"
    ax.yaxis.set_inverted(is_pressure(levels) or is_downward)


def plot_profiles(data: Data, **kwargs: Any) -> Axes:
    array = layout.require_names(data, "profiles", "the result of composite", "regime")
    array = array if "regime" in array.dims else array.expand_dims("regime")
    array = text.convert_display_units(array)
    dims = [dim for dim in array.dims if dim not in ("regime", "quantile")]
    if len(dims) != 1:
        raise ValueError(
            f"A profile needs one vertical dimension, but got {format_names(dims)}. "
            "Use a composite of .regime.intensity(), or average over the other dimensions."
        )
    array = _assign_levels(array, dims[0], array)
    y, y_label = _get_axis(array, dims[0])
    with layout.open_canvas("profiles", kwargs, {"ax"} | AXIS_KEYS | LEGEND_KEYS) as canvas:
        colors, lines = assign_regime_colors(array, canvas.options), []
        (ax,) = canvas.create_panels(1, 1, 3.0)
        for profile in array.transpose("regime", ..., *dims).compute():
            bounds = None
            if "quantile" in profile.dims:
                bounds = profile.sortby("quantile").values[[0, -1]]
                profile = profile.sortby("quantile").sel(quantile=0.5, method="nearest")
            lines.append(canvas.draw_line(ax, profile, y, color=colors[profile["regime"].item()]))
            if bounds is not None:
                ax.fill_betweenx(y, *bounds, color=lines[-1].get_color(), **layout.INTERVAL_STYLE)
        canvas.set_labels(text.format_label(array), y_label)
        _orient_y_axis(ax, array[dims[0]])
        canvas.add_legend(lines, [text.escape_text(name) for name in array["regime"].values])
    return ax


def plot_explanation(data: Data, **kwargs: Any) -> Figure:
    source = "the result of explain"
    result = layout.require_names(data, "explanation", source, "typical", "spectrum", "regime")
    result = result if "regime" in result.dims else result.expand_dims("regime")
    if others := set(result["frequency"].dims) - {"regime"}:
        raise ValueError(f"plot.explanation draws one result. Select along {format_names(others)}.")
    result = result.transpose("regime", "rank", ...)
    if not 0 < (count := result.sizes["regime"]) <= layout.MAX_PANELS:
        raise ValueError(f"plot.explanation got {count} regimes. Select 1 to {layout.MAX_PANELS}.")
    palette = assign_regime_colors(result["frequency"], {})
    colors = [palette[name] for name in result["regime"].values]
    names = [name for name in STATISTIC_TITLES if name in result]
    statistics = [text.convert_display_units(result[name]) for name in names]
    curves, scalars = ([array for array in statistics if array.ndim == ndim] for ndim in (2, 1))

    is_plan, rows = "elongation" in result, math.ceil(len(scalars) / 4)
    heights = (1.15 if is_plan else 0.85) * count + 0.5, 1.7, rows * (0.4 + 0.14 * count)
    with layout.open_canvas("explanation", kwargs, COLORBAR_KEYS) as canvas:
        figure = canvas.create_figure((layout.PAGE_WIDTH, sum(heights)))
        top, middle, bottom = figure.subfigures(3, height_ratios=heights)
        _draw_typical_snapshots(canvas, top, result["typical"], colors, is_plan)
        for index, array in enumerate(curves, 1):
            _draw_curves(_add_panel(canvas, middle, (1, len(curves), index), array), array, colors)
        columns = math.ceil(len(scalars) / rows)
        for index, array in enumerate(scalars):
            if array.name == "lifetime" and array.attrs["units"] == "day" and not array.max() > 2:
                array = (24 * array).assign_attrs(units="hours")
            ax = _add_panel(canvas, bottom, (rows, columns, index + 1), array)
            _draw_bars(ax, array, colors, show_names=index % columns == 0)
    return figure


def _draw_typical_snapshots(
    canvas: Canvas, figure: SubFigure, typical: xr.DataArray, colors: list[Any], is_plan: bool
) -> None:
    """Draw a row of snapshots for each regime, on its own color scale."""
    grid = figure.subplots(*typical.shape[:2], sharex=True, sharey=True, squeeze=False)
    (y, y_label), (x, x_label) = (_get_axis(typical, dim) for dim in typical.dims[2:])
    units = "" if typical.attrs["units"] == "1" else text.escape_text(typical.attrs["units"])
    for snapshots, axes, color in zip(typical, grid, colors, strict=True):
        scale = create_color_scale(snapshots.values, canvas.options, ("RdBu_r", "YlGnBu"))
        low, high = np.array([scale.norm.vmin, scale.norm.vmax])
        if 0 <= low <= 0.01 * high and not layout.NORM_KEYS & canvas.options.keys():
            scale.norm = PowerNorm(0.5, 0, high)  # A linear scale would hide light precipitation.
        style = canvas.merge_style(QuadMesh, rasterized=True, **scale.style)
        for snapshot, ax in zip(snapshots.values, axes, strict=True):
            image = ax.pcolormesh(x, y, snapshot, **style)
            ax.set_box_aspect(len(y) / len(x) if is_plan else None)
        canvas.axes.append(axes[0])
        name = text.escape_text(snapshots["regime"].item())
        canvas.set_title(axes[0], name, color=color, fontweight="bold")
        axes[0].set_ylabel(y_label)
        scale.add_colorbar(image, axes, units, canvas.options, pad=0.01, aspect=8)
    _orient_y_axis(grid[0, 0], typical[typical.dims[2]])
    for ax in grid[-1]:
        ax.set_xlabel(x_label)
    figure.suptitle(text.escape_text(typical.attrs["long_name"]), fontsize="medium")


def _add_panel(canvas: Canvas, figure: SubFigure, position: Any, array: xr.DataArray) -> Axes:
    ax = figure.add_subplot(*position)
    canvas.axes.append(ax)
    canvas.set_title(ax, text.format_label(array, STATISTIC_TITLES[str(array.name)]))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _draw_curves(ax: Axes, array: xr.DataArray, colors: list[Any]) -> None:
    """Draw a spectrum or a vertical profile for each regime."""
    coordinate, label = _get_axis(array, array.dims[1])
    ax.set_prop_cycle(color=colors)
    if array.name == "spectrum":
        ax.semilogx(coordinate, array.values.T, "o-", markersize=3)
        ax.set_xticks(coordinate, [f"{length:.3g}" for length in coordinate])
        ax.set_xticks([], minor=True)
        ax.set(xlabel=label, ylim=(0, None))
    else:
        ax.plot(array.values.T, coordinate)
        ax.set(ylabel=label, xlim=(0, None))
        _orient_y_axis(ax, array[array.dims[1]])


def _draw_bars(ax: Axes, array: xr.DataArray, colors: list[Any], show_names: bool) -> None:
    bars = ax.barh(range(array.size), np.nan_to_num(array.values), color=colors)
    ax.bar_label(bars, [text.format_number(value) for value in array.values], padding=2)
    names = [text.escape_text(name) if show_names else "" for name in array["regime"].values]
    ax.set_yticks(range(array.size), names)
    ax.set(xticks=[], ylim=(array.size - 0.4, -0.6), xmargin=0.35)
    ax.spines["bottom"].set_visible(False)
