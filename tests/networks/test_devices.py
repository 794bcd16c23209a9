"""The choice of device is tested with mocks, and the CUDA paths on a GPU if there is one."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import xarray as xr

import xregime
from tests.networks.faults import inject_fault, raise_interrupt
from xregime.clustering.moments import compute_moments
from xregime.models import devices, inference, training
from xregime.models.architecture import make_paper_architecture

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")


def mock_devices(monkeypatch, capability, targets, mps=False):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", targets.split)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)


@pytest.mark.parametrize(
    ("capability", "targets", "mps", "expected"),
    [
        ((8, 9), "sm_75 sm_86 sm_90a", True, "cuda"),
        ((12, 0), "sm_90 sm_120", False, "cuda"),
        ((12, 0), "sm_80 compute_90", False, "cuda"),
        ((9, 4), "gfx90a gfx942", False, "cuda"),
        ((12, 0), "sm_80 sm_90 sm_100", False, "cpu"),
        ((6, 1), "sm_75 compute_90", False, "cpu"),
        ((8, 0), "sm_86", False, "cpu"),
        (None, "", True, "mps"),
        (None, "", False, "cpu"),
    ],
)
def test_auto_takes_only_a_gpu_that_the_build_can_run(
    monkeypatch, capability, targets, mps, expected
):
    mock_devices(monkeypatch, capability, targets, mps)
    assert devices.choose_device("auto").type == expected


def test_a_named_device_that_cannot_be_used_is_rejected(monkeypatch):
    mock_devices(monkeypatch, (6, 1), "sm_75")
    with pytest.raises(ValueError, match=r"no kernels.*\(6, 1\).*sm_75"):
        devices.choose_device("cuda")
    for name in ("cuda:1", "mps", "gpu"):
        with pytest.raises(ValueError, match="isn't available"):
            devices.choose_device(name)


@pytest.mark.parametrize(
    ("is_native", "precision", "expected"),
    [(True, "auto", "bfloat16"), (False, "auto", "float32"), (True, "float32", "float32")],
)
def test_bfloat16_is_used_only_where_it_is_native(
    small_dataset, tmp_path, monkeypatch, is_native, precision, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": is_native})
    with xregime.set_options(precision=precision):
        small_dataset.isel(x=slice(8)).regime.train_vae(
            epochs=1, device="cpu", checkpoint=tmp_path / "run.pt"
        )
    assert torch.load(tmp_path / "run.pt")["precision"] == expected


def test_default_vae_encodes_in_float32_on_any_hardware(columns, centroids, monkeypatch):
    w = columns["warm"].w[:4]
    with xregime.set_options(precision="float32"):
        expected = w.regime.encode(centroids.model, device="cpu")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    xr.testing.assert_allclose(w.regime.encode(centroids.model), expected, atol=2e-4)


def test_mps_is_used_from_one_thread():
    with ThreadPoolExecutor(4) as pool:
        thread_ids = pool.map(
            devices.run_on_device, [torch.device("mps")] * 40, [threading.get_ident] * 40
        )
        assert len(set(thread_ids)) == 1


def test_a_small_gpu_gets_small_batches(monkeypatch):
    def choose_size(gigabytes):
        gpu = SimpleNamespace(total_memory=gigabytes * 2**30)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
        return inference.choose_batch_size(
            make_paper_architecture((1, 30, 128), None, False, True), torch.device("cuda")
        )

    assert 16 <= choose_size(2) < choose_size(16) / 7
    assert choose_size(80) == choose_size(800)


@requires_cuda
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_gpu_and_the_cpu_agree_in_float32(small_dataset, preset):
    model = small_dataset.regime.train_vae(preset=preset, epochs=3, device="cuda")
    assert small_dataset.regime.train_vae(preset=preset, epochs=3, device="cuda").hash == model.hash
    small_dataset.w[1, 2, 3, 4] = np.nan
    with xregime.set_options(precision="float32"):
        for call in (
            small_dataset.regime.encode,
            small_dataset.regime.anomaly_score,
            small_dataset.regime.reconstruct,
        ):
            # TF32 would be out by about 1e-3.
            gpu, cpu = (call(model, device=device) for device in ("cuda", "cpu"))
            xr.testing.assert_allclose(gpu, cpu, rtol=1e-4, atol=5e-5)


@requires_cuda
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_a_gpu_gives_the_cpus_labels(columns, centroids, three_channel, precision):
    ds = columns["warm"].copy(deep=True)
    ds.w[5, 5, 5, 5] = np.nan
    for regimes in (centroids, three_channel):
        with xregime.set_options(precision="float32"):
            expected = ds.regime.assign(regimes, device="cpu")
        with xregime.set_options(precision=precision):
            for data in (ds, ds.chunk(time=7)):
                labels = data.regime.assign(regimes, device="cuda").compute()
                assert (labels.fillna(-1) != expected.fillna(-1)).sum() <= 4
                assert labels.isnull().sum() == 1


@requires_cuda
def test_gpu_streams_are_reused(columns, centroids):
    for _ in range(40):
        columns["warm"].regime.assign(centroids, device="cuda")
    streams = {segment["stream"] for segment in torch.cuda.memory_snapshot()}
    assert len(streams) <= devices.STREAM_COUNT + 1


@requires_cuda
def test_the_gpu_transposes_samples_that_vary_fastest(columns, centroids):
    w = columns["warm"].w
    stored = w.transpose("z", "x", "time", "column")
    stored = stored.copy(data=np.ascontiguousarray(stored))
    with xregime.set_options(precision="float32"):
        actual = stored.regime.encode(centroids.model, device="cuda")
        expected = w.regime.encode(centroids.model, device="cpu")
    xr.testing.assert_allclose(actual, expected, atol=2e-4)


@requires_cuda
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_captured_streamed_and_resumed_training_equal_eager_training(
    small_dataset, tmp_path, monkeypatch, preset
):
    def train_model(cuda_graphs=True, **options):
        with xregime.set_options(cuda_graphs=cuda_graphs):
            return small_dataset.regime.train_vae(preset=preset, epochs=6, batch_size=16, **options)

    captured = train_model()
    assert captured.hash == train_model(device="cuda").hash
    eager = train_model(cuda_graphs=False, device="cuda")
    assert eager.hash == captured.hash
    xr.testing.assert_identical(eager.history, captured.history)
    with monkeypatch.context() as patch:
        patch.setattr(training, "MAX_DATA_MEMORY_FRACTION", 0)
        assert train_model().hash == captured.hash
    with monkeypatch.context() as patch, pytest.raises(xregime.TrainingInterrupted):
        inject_fault(patch, 4, raise_interrupt)
        train_model(checkpoint=tmp_path / "run.pt")
    assert train_model(checkpoint=tmp_path / "run.pt").hash == captured.hash


@requires_cuda
def test_exhausting_gpu_memory_keeps_the_best_model(small_dataset, monkeypatch):
    inject_fault(monkeypatch, 4, lambda trainer: torch.empty(2**40, device="cuda"))
    with pytest.raises(torch.OutOfMemoryError, match="Lower batch_size") as error:
        small_dataset.regime.train_vae(epochs=6, device="cuda")
    assert np.isfinite(small_dataset.regime.encode(error.value.model)).all()


@pytest.mark.parametrize(
    ("setup", "flag_name", "expected"),
    [
        ("torch.set_float32_matmul_precision('high')", "allow_tf32", False),
        ("flags[0] = flags[0].conv; flags[1].fp32_precision = 'tf32'", "fp32_precision", "ieee"),
    ],
)
def test_tf32_is_disabled_during_work_on_cuda_and_then_restored(setup, flag_name, expected):
    script = f"""
import contextlib, torch
from xregime.clustering.moments import compute_moments
from xregime.models import devices
devices._acquire_stream = contextlib.nullcontext
flags = [torch.backends.cudnn, torch.backends.cuda.matmul]
{setup}
read_flags = lambda: [getattr(flag, {flag_name!r}) for flag in flags]
before = read_flags()
assert devices.run_on_device(torch.device("cuda"), read_flags) == [{expected!r}] * 2 != before
assert read_flags() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_auto_trains_the_default_vae_on_the_cpu_without_cuda_graphs(small_dataset, monkeypatch):
    expected = small_dataset.regime.train_vae(epochs=1, device="cpu")
    monkeypatch.setattr(training, "choose_device", lambda name: torch.device("cuda"))
    assert small_dataset.regime.train_vae(epochs=1).hash == expected.hash


def test_moments_of_tensors_equal_those_of_arrays():
    latents = np.random.default_rng(0).normal(size=(5, 16, 8)).astype("f4")
    latents[1, :, 2:], latents[2], latents[3, 4, 5] = 0, 1, np.nan
    actual = compute_moments(torch.from_numpy(latents))
    np.testing.assert_allclose(actual, compute_moments(latents), atol=1e-5)
    np.testing.assert_array_equal(actual.isnan().any(dim=1), np.arange(5) == 3)


def test_the_staging_buffer_keeps_the_layout_of_its_array(model, monkeypatch):
    allocate = torch.empty_permuted
    monkeypatch.setattr(
        torch, "empty_permuted", lambda *args, pin_memory, **options: allocate(*args, **options)
    )
    runner = inference.NetworkRunner(model.architecture, model.weights, model.scaling, "cpu")
    runner.device = torch.device("cuda")
    batch = np.random.default_rng(0).random((30, 128, 7), "f4").transpose(2, 0, 1)[:, None]
    staged = runner._stage_array(batch)
    np.testing.assert_array_equal(staged, batch)
    assert staged[:, 0].stride() == (1, 128 * 7, 7)
