"""Plots of snapshots, profiles, latent space and model scores show the values of their inputs."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex

from tests.plot.helpers import get_meshes, render_figure


@pytest.fixture
def projection(small_dataset, model):
    return small_dataset.regime.project(model)


def test_regime_colors_are_consistent_and_names_are_escaped(small_dataset, centroids, projection):
    labels = small_dataset.regime.assign(centroids.rename(["_a", r"$\oops$", "c"]))
    profiles = labels.regime.composite(small_dataset.regime.intensity(), [0.25, 0.5, 0.75])
    ax = render_figure(profiles.regime.plot.profiles())
    np.testing.assert_allclose(ax.lines[1].get_xdata(), profiles[1, 1])
    colors = [to_hex(line.get_color()) for line in ax.lines]
    assert len(set(colors)) == len(ax.get_legend().texts) == 3
    assert to_hex(profiles[2].regime.plot.profiles().lines[0].get_color()) == colors[2]
    legend = render_figure(projection.regime.plot.latent(labels)).get_legend()
    assert [to_hex(handle.get_color()) for handle in legend.legend_handles] == colors
    assert len(render_figure(labels.regime.transitions(...).regime.plot.matrix()).texts) == 9


def test_latent_colors_are_aligned_with_their_samples(small_dataset, projection):
    ax = render_figure(projection.regime.plot.latent(projection.isel(component=1, drop=True).T))
    markers = ax.collections[0]
    np.testing.assert_allclose(markers.get_array(), markers.get_offsets()[:, 1])
    assert "mm/day" in projection.regime.plot.latent(small_dataset.pr).figure.axes[1].get_ylabel()


def test_latent_uses_3d_axes_for_three_components(small_dataset, model):
    projection = small_dataset.regime.project(model, 3)
    assert render_figure(projection.regime.plot.latent("environment")).name == "3d"


def test_latent_accepts_a_color_name(projection):
    ax = projection.regime.plot.latent(color="red")
    assert tuple(ax.collections[0].get_facecolor()[0]) == (1, 0, 0, 1)
    with pytest.raises(ValueError, match="color='enviroment' is invalid.*'environment'"):
        projection.regime.plot.latent(color="enviroment")


def test_latent_omits_masked_strings(small_dataset, projection):
    ax = projection.regime.plot.latent(small_dataset.environment.where(small_dataset.column > 10))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["arid", "forest"]
    assert len(ax.collections[0].get_offsets()) == 2 * small_dataset.sizes["time"]


def test_reconstruction_shares_the_scale_of_its_original(small_dataset, centroids):
    nearest = small_dataset.regime.nearest(centroids)
    reconstruction = nearest.regime.reconstruct(centroids.model)
    figure = render_figure(nearest.regime.plot.reconstruction(reconstruction))
    left, right = (ax.collections[0] for ax in figure.axes[2:4])
    np.testing.assert_array_equal(left.get_array(), nearest.w[1, 0])
    np.testing.assert_array_equal(right.get_array(), reconstruction.w[1, 0])
    assert left.norm is right.norm


def test_snapshots_are_titled_and_limited_in_number(small_dataset, centroids):
    figure = render_figure(small_dataset.regime.nearest(centroids).regime.plot.snapshots())
    assert list(get_meshes(figure)) == centroids.names
    with pytest.raises(ValueError, match="60 panels"):
        small_dataset.regime.plot.snapshots()


def test_levels_numbered_from_the_top_are_drawn_downward():
    levels = ("height", np.arange(1.0, 11), {"long_name": "generalized_height", "axis": "Z"})
    w = xr.DataArray(np.ones((10, 16)), {"height": levels}, ("height", "x"), "w")
    assert w.regime.plot.snapshots().axes[0].get_ylim() == (10.5, 0.5)
    assert all(ax.yaxis_inverted() for ax in w.regime.plot.reconstruction(w).axes[:2])
    assert w.mean("x").expand_dims(regime=["deep"]).regime.plot.profiles().yaxis_inverted()


def test_numbered_levels_are_drawn_at_their_heights():
    dims, faces = ("bottom_top_stag", "south_north", "west_east"), 1000.0 * np.arange(5)
    geopotential = np.broadcast_to(9.80665 * faces[:, None, None], (5, 1, 16))
    wrf = xr.Dataset(
        {
            "W": (dims, geopotential / 1e4, {"units": "m s-1"}),
            "PH": (dims, 0.25 * geopotential, {"units": "m2 s-2"}),
            "PHB": (dims, 0.75 * geopotential, {"units": "m2 s-2"}),
        },
        attrs={"DX": 3000.0, "DY": 3000.0},
    )
    ax = wrf.regime.windows(16).regime.plot.snapshots().axes[0]
    assert ax.get_ylabel() == "height (km)"
    np.testing.assert_allclose(ax.collections[0].get_coordinates()[:, 0, 1], range(5), atol=1e-6)
    assert (np.diff(ax.collections[0].get_array()[:, 0]) > 0).all()

    faces = wrf.isel(south_north=0)
    centers = xr.DataArray(np.ones((4, 16)), dims=("bottom_top", "west_east"), name="W")
    original, rebuilt = faces.regime.plot.reconstruction(centers).axes[:2]
    assert original.get_ylabel() == "height (km)"
    np.testing.assert_allclose(rebuilt.get_ylim(), (0, 4), atol=1e-6)


def test_training_shows_the_validation_loss(model):
    lines = render_figure(model.history.regime.plot.training()).axes[0].lines
    np.testing.assert_array_equal(lines[1].get_ydata(), model.history.validation_loss)


def test_k_scores_show_the_silhouette(small_dataset, model):
    scores = small_dataset.regime.score_k(model, [2, 3], resamples=1)
    line = render_figure(scores.regime.plot.k_scores()).axes[1].lines[0]
    np.testing.assert_array_equal(line.get_ydata(), scores.silhouette)
