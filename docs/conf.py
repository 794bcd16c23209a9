"""Sphinx settings. Build with: sphinx-build -W docs docs/_build"""

import os
from pathlib import Path

import sphinx_autosummary_accessors

import xregime

project = "xregime"
copyright = "2027, the xregime developers"
release = xregime.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.intersphinx",
    "sphinx.ext.mathjax",
    "sphinx_autosummary_accessors",
    "sphinx_gallery.gen_gallery",
    "myst_parser",
    "numpydoc",
]
templates_path = ["_templates", sphinx_autosummary_accessors.templates_path]
exclude_patterns = ["_build", "_templates"]
html_theme = "pydata_sphinx_theme"
html_title = "xregime"
html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 6}
html_sidebars = {path.stem: [] for path in Path().glob("*.md")}

autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_xref_param_type = True
numpydoc_xref_ignore = "all"
numpydoc_xref_aliases = {
    **{name: name for name in ("bool", "dict", "float", "int", "list", "str")},
    "DataArray": "xarray.DataArray",
    "Dataset": "xarray.Dataset",
    **{name: f"xregime.{name}" for name in ("Centroids", "VAE", "Organization", "PCA", "Profile")},
}
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 2

# Links into xarray's manual need its index, and so the network.
if not os.environ.get("XREGIME_DOCS_OFFLINE"):
    intersphinx_mapping = {"xarray": ("https://docs.xarray.dev/en/stable/", None)}

sphinx_gallery_conf = {
    "examples_dirs": "../tutorials",
    "gallery_dirs": "tutorials",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "FileNameSortKey",
    "ignore_repr_types": r"matplotlib\.|cartopy\.",
    "download_all_examples": False,
}
xregime.set_options(progress=False)
