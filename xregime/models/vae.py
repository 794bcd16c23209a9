"""The variational autoencoder as a ``Model``, and the function that trains it."""

from __future__ import annotations

__lazy_modules__ = [
    "torch",
    "xregime.models.devices",
    "xregime.models.inference",
    "xregime.models.training",
]

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
import xarray as xr

from xregime.atomic import resolve_writable_path
from xregime.cf.labels import compute_hash
from xregime.models.architecture import PRESETS, Architecture
from xregime.models.base import Model, Runtime
from xregime.models.devices import choose_device
from xregime.models.inference import NetworkRunner
from xregime.models.metrics import record_scores
from xregime.models.scaling import Scaling
from xregime.models.training import Checkpoint, Trainer
from xregime.models.training_set import TrainingRuns, sample_training_set
from xregime.validation import check_choice, check_count

# Threads contend for the interpreter lock between calls, so batches are large.
CPU_BATCH_BYTES = 2**24
RECOVERY_NOTE = (
    "The best model so far, if an epoch ended, is this exception's .model "
    "(at a prompt, sys.last_exc.model)."
)
HISTORY_LONG_NAMES = {
    "training_loss": "negative ELBO of a training snapshot at beta = 1",
    "validation_loss": "negative ELBO of a validation snapshot at beta = 1",
    "reconstruction": "negative log-likelihood of a training snapshot",
    "kl": "KL divergence of a training snapshot",
    "beta": "weight of the KL divergence",
    "learning_rate": "learning rate at the end of the epoch",
}


class VAE(Model):
    """A trained variational autoencoder, from ``ds.regime.train_vae``.

    Examples
    --------
    >>> model.variables, model.latent_size
    (['w'], 1024)
    """

    kind = "vae"
    score_name = "negative ELBO"

    def __init__(
        self,
        scaling: Scaling,
        weights: dict[str, np.ndarray],
        architecture: Architecture,
        training: dict[str, Any],
    ) -> None:
        super().__init__(scaling, weights)
        self.architecture = architecture
        #: The preset, seed and training settings, and a record of each epoch.
        self.training = training
        self._runners: dict[str, NetworkRunner] = {}

    @property
    def history(self) -> xr.Dataset:
        """The losses in nats, beta and the learning rate, by epoch."""
        epochs = self.training["epochs"]
        return xr.Dataset(
            {
                name: ("epoch", [e[name] for e in epochs], {"units": "1", "long_name": long_name})
                for name, long_name in HISTORY_LONG_NAMES.items()
            },
            coords={"epoch": np.arange(1, len(epochs) + 1)},
        )

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return self.architecture.latent_shape

    @property
    def min_width(self) -> int | None:
        return self.architecture.min_width

    def with_width(self, columns: int) -> Self:
        model = super().with_width(columns)
        if model is not self:
            model.architecture = replace(self.architecture, shape=model.schema.shape)
        return model

    def encode_scaled(self, scaled: np.ndarray, runtime: Runtime) -> np.ndarray:
        return self._get_runner(runtime.device).encode(scaled, runtime.precision)

    def encode_raw(self, batch: np.ndarray, runtime: Runtime) -> np.ndarray:
        latents = self.map_latents(lambda grid: grid.reshape(len(grid), -1), batch, runtime)
        latents[~np.isfinite(latents).all(axis=1)] = np.nan
        return latents

    def map_latents(
        self, function: Callable[[Any], Any], batch: np.ndarray, runtime: Runtime
    ) -> np.ndarray:
        """Apply ``function`` to the latents of raw snapshots, on the GPU if they are there."""
        return self._get_runner(runtime.device).map_latents(batch, runtime.precision, function)

    def get_batch_bytes(self, runtime: Runtime) -> int | None:
        return None if self._get_runner(runtime.device).device.type == "cuda" else CPU_BATCH_BYTES

    def decode_scaled(self, latents: np.ndarray, runtime: Runtime) -> np.ndarray:
        return self._get_runner(runtime.device).decode(latents)

    def score_scaled(self, scaled: np.ndarray, runtime: Runtime) -> np.ndarray:
        return self._get_runner(runtime.device).compute_negative_elbo(scaled)

    def _get_runner(self, device: str) -> NetworkRunner:
        if device not in self._runners:
            self._runners[device] = NetworkRunner(
                self.architecture, self.weights, self.scaling, device
            )
        return self._runners[device]

    def __getstate__(self) -> dict[str, Any]:
        # Only the NumPy weights are pickled. Each process builds the network on its own device.
        return vars(self) | {"_runners": {}}

    def _get_settings(self) -> dict[str, Any]:
        return {"architecture": self.architecture.to_dict(), "training": self.training}

    @classmethod
    def _from_settings(
        cls, scaling: Scaling, weights: dict[str, np.ndarray], settings: dict[str, Any]
    ) -> Self:
        architecture = Architecture.from_dict(settings["architecture"])
        if architecture.shape != scaling.offset.shape:
            raise ValueError(f"its network is for snapshots of shape {architecture.shape}")
        model = cls(scaling, weights, architecture, settings["training"])
        model._get_runner("cpu")  # Raises unless the weights fit the network.
        return model

    def _get_summary(self) -> dict[str, str]:
        losses = self.history["validation_loss"].values
        return {
            "preset": self.training["preset"] + (", linear" if self.architecture.linear else ""),
            "training": f"{self.training['snapshots']:,} snapshots, "
            f"best at epoch {losses.argmin() + 1} of {len(losses)}",
        } | super()._get_summary()


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C stopped training. ``.model`` is the best model so far, or None."""

    model: VAE | None = None


class TrainingDiverged(FloatingPointError):
    """The loss stopped being finite. ``.model`` is the best model before that, or None."""

    model: VAE | None = None


def train_vae(
    snapshots: TrainingRuns,
    *,
    preset: str,
    epochs: int | None,
    batch_size: int | None,
    learning_rate: float | None,
    latent_channels: int | None,
    linear: bool,
    validation: float,
    max_samples: int | None,
    checkpoint: str | os.PathLike[str] | None,
    seed: int,
    device: str,
) -> VAE:
    """Train a VAE. ``RegimeAccessor.train_vae`` describes the parameters."""
    # All arguments are validated before any data is read.
    make_architecture, make_config = PRESETS[check_choice("preset", preset, PRESETS)]
    schema, runtime, seed = snapshots.schema, Runtime(device), check_count("seed", seed, 0)
    if latent_channels is not None:
        latent_channels = check_count("latent_channels", latent_channels)
    architecture = make_architecture(schema.shape, latent_channels, bool(linear), schema.periodic)
    overrides = _check_overrides(epochs, batch_size, learning_rate)
    choose_device(device)
    checkpoint_path = None if checkpoint is None else resolve_writable_path(checkpoint)

    data = sample_training_set(
        snapshots, architecture.scaling_method, validation, max_samples, seed
    )
    sample_count = int(np.count_nonzero(~data.held_out))
    config = replace(make_config(sample_count), **overrides)
    trainer = Trainer(architecture, config, data.scaled, data.held_out, seed=seed, **vars(runtime))
    checkpoint_file = None
    if checkpoint_path is not None:
        run_hash = compute_hash(repr((architecture, config, seed)), data.scaled, data.held_out)
        checkpoint_file = Checkpoint(checkpoint_path, run_hash, trainer.precision)

    def build_best_model() -> VAE | None:
        if trainer.best_weights is None:
            return None
        weights = {
            k: np.ascontiguousarray(v.cpu().numpy()) for k, v in trainer.best_weights.items()
        }
        training = {"preset": preset, "seed": seed, "recipe": config.to_dict()}
        training |= {"snapshots": sample_count, "epochs": trainer.history}
        return VAE(data.scaling, weights, architecture, training)

    failure: Any
    try:
        trainer.run(checkpoint_file)
        model = build_best_model()
        assert model is not None
        record_scores(model, data, runtime)
        return model
    except KeyboardInterrupt:
        failure = TrainingInterrupted("Training was interrupted.")
    except FloatingPointError as error:
        failure = TrainingDiverged(
            f"Training diverged: {error}. The likely cause is learning_rate="
            f"{config.learning_rate:g}: try a tenth of it. Otherwise look for extreme values, "
            "such as an undeclared fill value, in the data."
        )
    except torch.OutOfMemoryError as error:
        failure = torch.OutOfMemoryError(
            f"The GPU ran out of memory with batch_size={config.batch_size} and snapshots of shape "
            f"{schema.shape}. Lower batch_size, free the GPU's memory, or use device='cpu'."
        )
        failure.__cause__ = error
    except Exception as error:
        failure = error
    failure.model = build_best_model()
    failure.add_note(RECOVERY_NOTE)
    raise failure


def _check_overrides(
    epochs: int | None, batch_size: int | None, learning_rate: float | None
) -> dict[str, Any]:
    """Return the training settings that the user gave, after validating them."""
    counts = {"epochs": epochs, "batch_size": batch_size}
    overrides: dict[str, Any] = {k: check_count(k, v) for k, v in counts.items() if v is not None}
    if learning_rate is not None:
        if not learning_rate > 0:
            raise ValueError(f"learning_rate must be positive, but got {learning_rate!r}.")
        overrides["learning_rate"] = float(learning_rate)
    return overrides
