"""The settings that apply to every call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xregime.validation import check_choice

PRECISIONS = ("auto", "float32", "bfloat16")


@dataclass
class Options:
    precision: str = "auto"
    progress: bool = True
    cuda_graphs: bool = False


OPTIONS = Options()


class set_options:
    """Change xregime's settings, globally or within a ``with`` block.

    A lazy result keeps the settings that held when it was created.

    Parameters
    ----------
    precision : {"auto", "float32", "bfloat16"}, optional
        Arithmetic for training and encoding. ``"auto"``, the default, takes
        bfloat16 where the hardware has instructions for it, except that the default VAE
        encodes in float32.
    progress : bool, optional
        Whether long work shows a progress bar. It does by default.
    cuda_graphs : bool, optional
        Whether training on a CUDA GPU replays each step as a CUDA graph, and whether
        ``device="auto"`` trains the default VAE there. This is experimental, and off by default.

    Examples
    --------
    >>> with xregime.set_options(precision="float32", progress=False):
    ...     latent = control.regime.encode(model)
    """

    def __init__(
        self,
        *,
        precision: str | None = None,
        progress: bool | None = None,
        cuda_graphs: bool | None = None,
    ) -> None:
        self._previous = dict(vars(OPTIONS))
        if precision is not None:
            OPTIONS.precision = check_choice("precision", precision, PRECISIONS)
        if progress is not None:
            OPTIONS.progress = bool(progress)
        if cuda_graphs is not None:
            OPTIONS.cuda_graphs = bool(cuda_graphs)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        vars(OPTIONS).update(self._previous)


def get_options() -> dict[str, Any]:
    """Return the current settings, as keyword arguments of :class:`set_options`.

    Examples
    --------
    >>> xregime.get_options()["precision"]
    'auto'
    """
    return dict(vars(OPTIONS))
