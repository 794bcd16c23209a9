"""Run a trained network on NumPy arrays."""

__lazy_modules__ = ["xregime.models.kernels"]

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xregime.chunking.blocks import split_range
from xregime.chunking.threads import get_thread_count
from xregime.models.architecture import Architecture, ColumnArchitecture
from xregime.models.devices import choose_device, run_on_device, use_precision
from xregime.models.kernels import encode_columns
from xregime.models.networks import load_network
from xregime.models.scaling import Scaling

# One stream's activations may take this fraction of a GPU's memory, up to a fixed size.
GPU_MEMORY_FRACTION = 1 / 64
MAX_ACTIVATION_BYTES = 2**30


class NetworkRunner:
    """A network on a device of this process. Its methods are thread-safe."""

    def __init__(
        self,
        architecture: Architecture,
        weights: Mapping[str, np.ndarray],
        scaling: Scaling,
        device: str,
    ) -> None:
        self.architecture, self.weights, self.scaling = architecture, weights, scaling
        self.device = choose_device(device)
        self.batch_size = choose_batch_size(architecture, self.device)
        run_on_device(self.device, self._move_to_device)

    def _move_to_device(self) -> None:
        # Add the index, because "cuda" means each thread's current GPU.
        self.device = torch.empty(0, device=self.device).device
        self.network = load_network(self.architecture, self.weights).to(self.device)
        # All snapshots share one posterior draw, so that scores do not depend on batching.
        noise = np.random.RandomState(0).standard_normal(math.prod(self.architecture.latent_shape))
        self.offset, self.gain, self.noise = (
            torch.tensor(array, dtype=torch.float32).to(self.device)
            for array in (self.scaling.finite_offset, self.scaling.gain, noise)
        )

    def map_latents(
        self, batch: np.ndarray, precision: str, function: Callable[[Any], Any]
    ) -> np.ndarray:
        """Encode snapshots in physical units, and apply ``function`` where the latents are.

        It takes an array or a tensor of (sample, *latent_shape). A NaN in a snapshot reaches at
        least one of its latents.
        """
        batch, architecture = self.scaling.center(batch), self.architecture
        is_default = isinstance(architecture, ColumnArchitecture)
        if is_default and precision == "auto":
            precision = "float32"  # It is cheap, and then labels do not depend on the hardware.
        has_kernel = is_default and len(architecture.encoder_widths) == 1
        if has_kernel and self.device.type == "cpu" and precision == "float32":
            return function(self._encode_with_kernel(batch))

        def encode_batch(values: Tensor) -> Tensor:
            with use_precision(precision, self.device):
                latents = self.network.encode((values - self.offset) * self.gain).float()
            return function(latents) if latents.is_cuda else latents

        result = self._map_batches(encode_batch, batch)
        return result if self.device.type == "cuda" else function(result)

    def _encode_with_kernel(self, batch: np.ndarray) -> np.ndarray:
        width = batch.shape[-1]
        snapshots = np.ascontiguousarray(batch, np.float32).reshape(len(batch), -1, width)
        snapshots.flags.writeable = False  # numba compiles again for each kind of array.
        return encode_columns(
            snapshots,
            self.scaling.finite_offset.reshape(-1, width),
            self.scaling.gain.reshape(-1, width),
            self.weights["encoder.0.weight"],
            self.weights["encoder.0.bias"],
            self.weights["to_mean.weight"],
            self.weights["to_mean.bias"],
            self.architecture.periodic,
            self.architecture.linear,
        ).mT

    def encode(self, scaled: np.ndarray, precision: str) -> np.ndarray:
        def encode_batch(values: Tensor) -> Tensor:
            with use_precision(precision, self.device):
                return self.network.encode(values).flatten(1).float()

        return self._map_batches(encode_batch, scaled)

    def decode(self, latents: np.ndarray) -> np.ndarray:
        return self._map_batches(lambda values: self.network.decode(values)[0], latents)

    def compute_negative_elbo(self, scaled: np.ndarray) -> np.ndarray:
        """Estimate each snapshot's negative ELBO from an antithetic pair of posterior draws."""

        def score_batch(values: Tensor) -> Tensor:
            compute_terms = partial(self.network.compute_loss_terms, values)
            return (compute_terms(self.noise) + compute_terms(-self.noise)).sum(dim=0) / 2

        return self._map_batches(score_batch, scaled)

    def _map_batches(self, function: Callable[[Tensor], Tensor], array: np.ndarray) -> np.ndarray:
        """Apply ``function`` on the device, to ``batch_size`` samples at a time."""

        @torch.inference_mode()
        def run_batch(staged: Tensor) -> np.ndarray:
            values = staged.to(self.device, non_blocking=self.device.type == "cuda").contiguous()
            return function(values).cpu().numpy()

        # Staging is the slowest step, so it runs in every thread at once, and not on a stream.
        results = [
            run_on_device(self.device, partial(run_batch, self._stage_array(array[rows])))
            for rows in split_range(len(array), self.batch_size)
        ]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _stage_array(self, array: np.ndarray) -> Tensor:
        """Return a tensor on the host. For CUDA it is pinned, and keeps the array's layout."""
        if self.device.type != "cuda":
            return torch.from_numpy(np.require(array, np.float32, ["C", "W"]))
        axes = np.argsort(-np.abs(array.strides), kind="stable").tolist()
        # torch caches pinned buffers, so each thread's is reused.
        staged = torch.empty_permuted(array.shape, axes, dtype=torch.float32, pin_memory=True)
        np.copyto(staged.numpy(), array)
        return staged


def choose_batch_size(architecture: Architecture, device: torch.device) -> int:
    """Return the number of snapshots whose activations fit the CPU's cache or the GPU's budget."""
    if device.type == "cpu":
        # Many threads lose more time to the interpreter lock than to cache misses.
        columns = architecture.cpu_batch_columns * (4 if get_thread_count() > 4 else 1)
        return max(1, columns // architecture.shape[2])
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = torch.mps.recommended_max_memory()
    budget = min(GPU_MEMORY_FRACTION * memory, MAX_ACTIVATION_BYTES)
    return max(1, int(budget / (4 * architecture.activation_count)))
