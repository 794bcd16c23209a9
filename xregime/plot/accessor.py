"""The signatures and docstrings of ``.regime.plot``."""

from __future__ import annotations

__lazy_modules__ = ["matplotlib.axes", "matplotlib.figure", "xregime.plot"]

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from xregime.cf.grouping import Weights
from xregime.cf.metadata import Data
from xregime.plot import curves, decomposition, diagnostics, distribution, fields, maps, robustness

type PanelAxes = Axes | Sequence[Axes] | NDArray[Any] | None


class PlotMethods:
    """Plot results. Precipitation is shown in mm/day, and each regime has a fixed color.

    A method returns its axes, or its figure if it can have several panels. ``ax`` takes one axes
    for each panel. The methods share xarray's keywords (``figsize``, ``col_wrap``, ``cmap``,
    ``vmin``, ``vmax``, ``levels``, ``norm``, ...), ``projection`` and ``letters``, and pass others
    to matplotlib: see :doc:`/how-to/figures`. A keyword that would have no effect is an error.
    """

    def __init__(self, data: Data) -> None:
        self._data = data

    def snapshots(
        self,
        variable: str | None = None,
        *,
        field_dims: Sequence[Hashable] | None = None,
        ax: PanelAxes = None,
        **kwargs: Any,
    ) -> Figure:
        """Plot up to 24 snapshots, one in each panel, by default of the vertical velocity.

        Numbered levels are drawn at their median heights, if the Dataset has those.

        Examples
        --------
        >>> figure = control.regime.nearest(centroids).regime.plot.snapshots("w")
        """
        return fields.plot_snapshots(self._data, variable, field_dims, ax=ax, **kwargs)

    def reconstruction(
        self,
        rebuilt: Data,
        variable: str | None = None,
        *,
        field_dims: Sequence[Hashable] | None = None,
        ax: PanelAxes = None,
        **kwargs: Any,
    ) -> Figure:
        """Plot these snapshots beside ``rebuilt``, the result of ``reconstruct`` for them.

        Examples
        --------
        >>> nearest = control.regime.nearest(centroids)
        >>> figure = nearest.regime.plot.reconstruction(nearest.regime.reconstruct(model))
        """
        return fields.plot_reconstruction(
            self._data, rebuilt, variable, field_dims, ax=ax, **kwargs
        )

    def profiles(self, *, ax: Axes | None = None, **kwargs: Any) -> Axes:
        """Plot a composite against height, shaded between its lowest and highest quantiles.

        Examples
        --------
        >>> ax = control.regime.composite(control.regime.intensity()).regime.plot.profiles()
        """
        return fields.plot_profiles(self._data, ax=ax, **kwargs)

    def training(self, *, ax: PanelAxes = None, **kwargs: Any) -> Figure:
        """Plot a model's ``history``: its losses, KL divergence and beta.

        Examples
        --------
        >>> figure = model.history.regime.plot.training()
        """
        return diagnostics.plot_training(self._data, ax=ax, **kwargs)

    def latent(
        self, color: xr.DataArray | str | None = None, *, ax: Axes | None = None, **kwargs: Any
    ) -> Axes:
        """Plot up to 20,000 samples of the result of ``project``, colored by a variable or labels.

        Examples
        --------
        >>> ax = control.regime.project(model).regime.plot.latent(control["label"])
        """
        return diagnostics.plot_latent(self._data, color, ax=ax, **kwargs)

    def k_scores(self, *, ax: PanelAxes = None, **kwargs: Any) -> Figure:
        """Plot the four scores of ``score_k`` against k.

        Examples
        --------
        >>> figure = control.regime.score_k(model, [2, 3], resamples=2).regime.plot.k_scores()
        """
        return diagnostics.plot_k_scores(self._data, ax=ax, **kwargs)

    def explanation(self, **kwargs: Any) -> Figure:
        """Plot each regime's typical snapshots and statistics, from ``centroids.explain``.

        Examples
        --------
        >>> figure = centroids.explain(control).regime.plot.explanation()
        """
        return fields.plot_explanation(self._data, **kwargs)

    def matrix(self, *, ax: Axes | None = None, **kwargs: Any) -> Axes:
        """Plot a matrix of ``transitions`` or of :func:`xregime.divergence`, with its values.

        Examples
        --------
        >>> ax = control.regime.transitions(dim=...).regime.plot.matrix()
        """
        return diagnostics.plot_matrix(self._data, ax=ax, **kwargs)

    def maps(self, *, ax: PanelAxes = None, **kwargs: Any) -> Figure:
        """Plot one map for each regime, or for each index of the other non-spatial dimensions.

        The result of ``shift(bootstrap=)`` is stippled where it is significant, and labels are
        drawn in their regimes' colors. ``ax`` must be cartopy axes. Cells that lie along one
        dimension and form no map are drawn as lines, with any intervals shaded.

        Examples
        --------
        >>> figure = mapped_change["probability"].sel(climate="warm").regime.plot.maps()
        """
        return maps.plot_maps(self._data, ax=ax, **kwargs)

    def diurnal(self, *, weights: Weights = None, ax: PanelAxes = None, **kwargs: Any) -> Figure:
        """Plot the diurnal cycle of regime probabilities, or of a result of ``by="local_hour"``.

        Cells are weighted by area, or by ``weights``, which may be a mask. For a decomposition,
        the lines are the area means of its terms, and any intervals are shaded.

        Examples
        --------
        >>> subset = xregime.datasets.tropics("control", days=2).isel(lon=slice(None, None, 8))
        >>> figure = subset.regime.assign(centroids).regime.plot.diurnal()
        """
        return curves.plot_diurnal(self._data, weights, ax=ax, **kwargs)

    def zonal(
        self,
        *,
        bins: int | Sequence[float] | None = None,
        weights: Weights = None,
        ax: PanelAxes = None,
        **kwargs: Any,
    ) -> Figure:
        """Plot the area-weighted zonal mean of a result, or of regime probabilities, on any grid.

        ``bins`` is the number of latitude bands, or their edges; the default is the grid's rows.
        Intervals are shaded only if they were computed for the bands, as by
        ``shift(dim=["time", "lon"], bootstrap=)``: the intervals of cells cannot be averaged.

        Examples
        --------
        >>> figure = mapped_change.regime.plot.zonal()
        """
        return curves.plot_zonal(self._data, bins, weights, ax=ax, **kwargs)

    def distribution(
        self, warm: Data | None = None, *, smooth: int = 1, ax: PanelAxes = None, **kwargs: Any
    ) -> Figure:
        """Plot the result of ``compute_distribution``: frequency and amount, in all and by regime.

        ``warm`` is the result for a second climate, which adds dashed lines and two panels of
        the change. Up to four runs along one dimension, as from a tree, are also compared.
        ``smooth`` is the number of bins in a running mean, such as 7 for a short record.

        Examples
        --------
        >>> before, after = (ds.regime.compute_distribution() for ds in (control, warm))
        >>> figure = before.regime.plot.distribution(after)
        """
        return distribution.plot_distribution(self._data, warm, smooth, ax=ax, **kwargs)

    def summary(
        self, *, per_kelvin: bool | None = None, ax: PanelAxes = None, **kwargs: Any
    ) -> Figure:
        """Plot the area means of the result of ``decompose`` or ``summary``, with any intervals.

        The bars are in %/K if there is any warming and ``per_kelvin`` is not ``False``, and
        otherwise in mm/day. Other keywords are passed to matplotlib's ``barh``. More than four
        quantiles are drawn as curves against the percentile.

        Examples
        --------
        >>> figure = mapped_change.regime.plot.summary()
        """
        return decomposition.plot_summary(self._data, per_kelvin, ax=ax, **kwargs)

    def terms(
        self,
        quantile: float | None = None,
        *,
        full: bool = False,
        shift_kwargs: Mapping[str, Any] | None = None,
        ax: PanelAxes = None,
        **kwargs: Any,
    ) -> Figure:
        """Plot maps of a decomposition at one quantile, by default the one nearest 0.95.

        The dynamic panel is the total minus the thermodynamic term, and the panels after it sum
        to it. With ``full``, they show every term and each regime's contribution to it.
        ``vmin``, ``vmax``, ``levels`` and ``norm`` apply to the panels of precipitation; pass
        those for the shifts in probability as a dictionary, ``shift_kwargs``. A result of
        ``method="scaling"`` has a panel for each of its terms. After a bootstrap, a term is
        stippled where its interval excludes zero.

        Cells that lie along one dimension and form no map are drawn as lines: the heavy
        precipitation of both climates, the terms, and the shifts in probability.

        Examples
        --------
        >>> figure = mapped_change.regime.plot.terms(0.8)
        """
        return decomposition.plot_terms(self._data, quantile, full, shift_kwargs, ax=ax, **kwargs)

    def robustness(self, *, per_kelvin: bool = True, ax: PanelAxes = None, **kwargs: Any) -> Figure:
        """Plot the terms of ``assess_robustness`` that depend on the regimes, against k.

        Each model has a point for each seed and a line through their mean. Shading spans any
        bootstrap intervals of the seeds. The units are %/K if there is any warming and
        ``per_kelvin`` is true, and otherwise mm/day.

        Examples
        --------
        >>> table = control.regime.assess_robustness(warm, model, k=[2, 3], seeds=2)
        >>> figure = table.regime.plot.robustness()
        """
        return robustness.plot_robustness(self._data, per_kelvin, ax=ax, **kwargs)

    def dynamic(self, *, ax: PanelAxes = None, **kwargs: Any) -> Figure:
        """Plot a map of a decomposition's total change minus its area mean, for each quantile.

        Examples
        --------
        >>> figure = mapped_change.regime.plot.dynamic()
        """
        return decomposition.plot_dynamic(self._data, ax=ax, **kwargs)

    def fit(self, *, ax: PanelAxes = None, **kwargs: Any) -> Figure:
        """Plot each cell's P / q against the value that ``method="regression"`` fitted.

        Examples
        --------
        >>> figure = control.regime.decompose(warm, method="regression").regime.plot.fit()
        """
        return decomposition.plot_fit(self._data, ax=ax, **kwargs)

    def budget(self, *, full: bool = False, ax: Axes | None = None, **kwargs: Any) -> Axes:
        """Plot a ``variance`` budget against percentile: three groups or, if ``full``, all terms.

        For the result of ``decompose``, this plots the budget of the selected cells, and shades
        the bootstrap intervals if they still apply.

        Examples
        --------
        >>> ax = mapped_change.regime.variance().regime.plot.budget()
        """
        return decomposition.plot_budget(self._data, full, ax=ax, **kwargs)
