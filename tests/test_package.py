"""The package's import behaviour and layering."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import xregime

ROOT = Path(xregime.__file__).parent
#: A module may import only from its own layer and earlier ones.
LAYERS = [
    *("_compat", "atomic", "display", "validation", "options", "cf", "chunking", "grids"),
    *("models", "clustering", "statistics", "decomposition", "datasets", "plot"),
    "accessor",
]
#: k is scored on the bootstrap's half-samples.
LAYER_EXCEPTIONS = {("clustering", "xregime.statistics.bootstrap")}


@pytest.mark.skipif(sys.version_info < (3, 15), reason="requires lazy imports")
def test_importing_xregime_defers_its_large_dependencies():
    script = """
import sys, xarray, xregime
deferred = {
    "torch", "numba", "sklearn", "cartopy", "matplotlib", "pint", "pooch", "scipy", "cf_xarray",
    "dask.array",
}
assert not deferred & set(sys.modules), deferred & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_global_unit_registry_is_unchanged():
    script = """
import pint, xregime
registry = pint.get_application_registry().get()
control = xregime.datasets.columns().isel(time=[0])
control["ps"] = (control.ps / 100).assign_attrs(units="mb")
assert "mb" in repr(control.regime)
control.regime.train_profile("w")
assert pint.get_application_registry().get() is registry and registry("mb").units == "millibarn"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_imports_follow_the_layers():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        layer = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("xregime."):
                is_lower = LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(layer)
                assert is_lower or (layer, node.module) in LAYER_EXCEPTIONS, (path, node.module)


def test_no_kernel_is_a_gufunc():
    """Two processes that fill a gufunc's cache at once corrupt it, and compiling takes seconds."""
    assert not [path for path in ROOT.rglob("*.py") if "guvectorize" in path.read_text()]
