"""The sizes of the networks and their training settings. Nothing here needs torch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

type Shape = tuple[int, int, int]

MAX_WIDTH = 1024
MAX_LAYERS = 4
MAX_ROWS = 8192  # Of all variables together.
MAX_VALUES = 2**24  # In one snapshot.


@dataclass(frozen=True)
class Architecture:
    """The sizes of a network. Each kind of network has a subclass."""

    #: The identifier of the subclass in saved files.
    kind: ClassVar[str]
    scaling_method: ClassVar[Literal["unit_variance", "unit_interval"]]
    #: The number of columns in a batch whose layers stay in the CPU cache.
    cpu_batch_columns: ClassVar[int]
    #: The minimum column count of a section, or None if the weights serve only one width.
    min_width: ClassVar[int | None]
    #: The number of snapshots for each thread in CPU training, or None for a single thread.
    shard_size: ClassVar[int | None]

    #: The channels, rows and columns of a snapshot.
    shape: Shape
    encoder_widths: tuple[int, ...]
    decoder_widths: tuple[int, ...]
    latent_channels: int
    linear: bool
    periodic: bool
    #: The likelihood's log-variance in scaled units, or None if it is learned for each pixel.
    log_variance: float | None

    def __post_init__(self) -> None:
        # These values may come from a file, so they are bounded before anything is allocated.
        widths = (*self.encoder_widths, *self.decoder_widths, self.latent_channels)
        depths = len(self.encoder_widths), len(self.decoder_widths)
        if not (
            all(type(size) is int and size > 0 for size in (*widths, *self.shape, *depths))
            and max(widths) <= MAX_WIDTH
            and max(depths) <= MAX_LAYERS
            and self.shape[0] * self.shape[1] <= MAX_ROWS
            and math.prod(self.shape) <= MAX_VALUES
        ):
            raise ValueError(
                f"An encoder or decoder may have 1 to {MAX_LAYERS} layers of 1 to {MAX_WIDTH} "
                f"channels, for snapshots of up to {MAX_ROWS} rows and {MAX_VALUES} values. "
                f"This network has {depths} layers of {widths[:10]} channels, for snapshots "
                f"of shape {self.shape}."
            )

    @property
    def latent_shape(self) -> tuple[int, ...]:
        """The shape of one snapshot's latents before they are flattened."""
        raise NotImplementedError

    @property
    def activation_count(self) -> int:
        """The approximate number of values in the encoder's or decoder's layers per snapshot."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Serialize the architecture. The keys are part of the file format and of model hashes."""
        return {
            "kind": self.kind,
            "shape": self.shape,
            "encoder": self.encoder_widths,
            "decoder": self.decoder_widths,
            "latent_channels": self.latent_channels,
            "linear": self.linear,
            "periodic": self.periodic,
            "log_variance": self.log_variance,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Architecture:
        subclass = {subclass.kind: subclass for subclass in cls.__subclasses__()}[saved["kind"]]
        return subclass(
            shape=tuple(saved["shape"]),
            encoder_widths=tuple(saved["encoder"]),
            decoder_widths=tuple(saved["decoder"]),
            latent_channels=saved["latent_channels"],
            linear=saved["linear"],
            periodic=saved["periodic"],
            log_variance=saved["log_variance"],
        )


class ColumnArchitecture(Architecture):
    kind = "column"
    scaling_method = "unit_variance"
    cpu_batch_columns = 12_288
    min_width = 2
    shard_size = None

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return self.shape[2], self.latent_channels

    @property
    def activation_count(self) -> int:
        channels, rows, columns = self.shape
        hidden_size = max(sum(self.encoder_widths), sum(self.decoder_widths))
        return columns * (4 * channels * rows + hidden_size)


class StridedArchitecture(Architecture):
    kind = "strided"
    scaling_method = "unit_interval"
    cpu_batch_columns = 2048
    min_width = None
    shard_size = 16

    @property
    def total_stride(self) -> int:
        return 2 ** (len(self.encoder_widths) + 1)

    @property
    def latent_shape(self) -> tuple[int, ...]:
        rows, columns = (math.ceil(size / self.total_stride) for size in self.shape[1:])
        return rows, columns, self.latent_channels

    @property
    def activation_count(self) -> int:
        rows, columns, _ = self.latent_shape
        widths = *self.decoder_widths, 4 * self.shape[0]
        return rows * columns * sum(width * 4**depth for depth, width in enumerate(widths, 1))


@dataclass(frozen=True)
class TrainingConfig:
    epochs: int
    batch_size: int
    learning_rate: float
    #: Whether the learning rate follows a one-cycle schedule, or is constant.
    one_cycle: bool
    max_gradient_norm: float | None

    def to_dict(self) -> dict[str, Any]:
        """Serialize the settings. The keys are part of the file format."""
        return {
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "one_cycle": self.one_cycle,
            "max_gradient_norm": self.max_gradient_norm,
        }


def make_default_architecture(
    shape: Shape, latent_channels: int | None, linear: bool, periodic: bool
) -> Architecture:
    # 8 latents for a column of 30 levels gives the paper's 1024 for a snapshot.
    latent_channels = latent_channels or min(max(round(shape[1] * 8 / 30), 2), 32)
    width = min(max(64, 4 * latent_channels), MAX_WIDTH)
    # The encoder runs on every snapshot. More units or layers improve it only slightly, and with
    # under 32 units the regimes of different seeds agree less.
    encoder_width = min(max(32, 3 * latent_channels), width) if shape[0] == 1 else width
    widths = (encoder_width,), (width, width)
    return ColumnArchitecture(shape, *widths, latent_channels, linear, periodic, -5.5)


def make_paper_architecture(
    shape: Shape, latent_channels: int | None, linear: bool, periodic: bool
) -> Architecture:
    widths = (64, 128, 512), (1024, 256, 64)
    return StridedArchitecture(shape, *widths, latent_channels or 64, linear, periodic, None)


def make_default_config(sample_count: int) -> TrainingConfig:
    # About 7,000 steps for any sample count: more steps barely change the regimes.
    epochs = min(max(round(110_000 / sample_count), 3), 200)
    return TrainingConfig(epochs, 16, 1e-2, one_cycle=True, max_gradient_norm=1.0)


def make_paper_config(sample_count: int) -> TrainingConfig:
    return TrainingConfig(1600, 128, 1e-4, one_cycle=False, max_gradient_norm=None)


PRESETS = {
    "default": (make_default_architecture, make_default_config),
    "paper": (make_paper_architecture, make_paper_config),
}
