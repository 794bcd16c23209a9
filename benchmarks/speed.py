"""xregime and the baseline, timed alternately in one run.

Usage: python benchmarks/speed.py [case ...]
Cases: start assign files dask profile encode train pca cluster probabilities limits

With a CUDA GPU both sides use it, and the cases that can't are left out unless they are named.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import baseline
import inputs
import numpy as np
import torch
import xarray as xr
from measure import describe_machine, time_alternately
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import euclidean_distances

import xregime

ON_GPU = baseline.DEVICE == "cuda"
#: The floating-point operations in the matrix products for one snapshot of 30 x 128.
FLOP_COUNTS = {
    "default encoder": 2 * 128 * (60 * 32 + 32 * 8),
    "paper encoder": 18 * (1024 * 64 + 256 * 64 * 128 + 64 * 128 * 512 + 16 * 512 * 64),
    "paper training step": 3 * 530e6,
}
#: A call and the number of samples that it handles. Slow calls get fewer: rates are compared.
Candidate = tuple[Callable[[], object], int]


def compare_rates(title: str, candidates: dict[str, Candidate], rounds: int = 3) -> None:
    results = time_alternately({name: call for name, (call, _) in candidates.items()}, rounds)
    rates = {name: candidates[name][1] / result.seconds for name, result in results.items()}
    print(f"\n{title}")
    for name, result in results.items():
        ratio = next(iter(rates.values())) / rates[name]
        print(
            f"  {name:<34}{result.seconds:8.3f} s {rates[name]:14,.0f} a second"
            f"{result.rise_mb:7.0f} MB more, peak {result.peak_mb:5.0f}"
            f"   first row is {ratio:.2f} times this",
            flush=True,
        )


def load_snapshots(steps: int) -> xr.DataArray:
    return xregime.datasets.tropics(days=steps // 6 + 1).w.isel(time=slice(steps)).compute()


def count_snapshots(w: xr.DataArray) -> int:
    return w.size // (30 * 128)


def build_baseline_encoders(w: xr.DataArray) -> dict[str, Candidate]:
    """Return the paper's network alone, on samples that are already arranged and scaled."""
    network, samples = baseline.PaperVAE().to(baseline.DEVICE), baseline.stack_samples(w)
    results: dict[str, Candidate] = {
        "PyTorch": (lambda: baseline.encode_samples(network, samples), len(samples))
    }
    if baseline.HAS_KERAS:
        encoder, channels_last = baseline.build_keras_models()[0], samples.transpose(0, 2, 3, 1)
        results["Keras"] = (
            lambda: encoder.predict(channels_last, baseline.BATCH_SIZE, verbose=0),
            len(samples),
        )
    return results


@cache
def fit_default_centroids() -> xregime.Centroids:
    w = xregime.datasets.columns().w
    return w.regime.cluster(w.regime.train_vae(epochs=10))


def time_assign() -> None:
    centroids, pretrained = fit_default_centroids(), xregime.datasets.pretrained()
    for step_count in (20, 180) if ON_GPU else (30,):
        w = load_snapshots(step_count)
        assign = partial(w.regime.assign, centroids)
        candidates: dict[str, Candidate] = {"xregime": (assign, count_snapshots(w))}
        candidates["xregime, pretrained cm1-w"] = (
            partial(w.regime.assign, pretrained),
            count_snapshots(w),
        )
        if ON_GPU:
            candidates["xregime on the CPU"] = partial(assign, device="cpu"), count_snapshots(w)
        candidates |= build_baseline_encoders(w[: 10 if ON_GPU else 1])
        compare_rates(f"assign, {count_snapshots(w):,} snapshots in memory", candidates, rounds=7)
        with xregime.set_options(precision="float32"):
            expected = assign(device="cpu")
        print(f"  labels equal to float32's on the CPU: {(assign() == expected).mean().item():.3%}")


def time_limits() -> None:
    """Print the rates that the hardware's matrix arithmetic and transfers would allow."""
    device, size = baseline.DEVICE, 8192 if ON_GPU else 2048
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16 if ON_GPU else None)
    calls = {"product": lambda: (matrix @ matrix)[0, 0].item()}
    if ON_GPU:
        pinned = torch.ones(2**28, pin_memory=True)
        calls["transfer"] = lambda: pinned.to(device)[0].item()
    else:
        calls["NumPy"] = partial(np.matmul, matrix.numpy(), matrix.numpy())
    seconds = {name: result.seconds for name, result in time_alternately(calls, 5).items()}
    transfer_seconds = seconds.pop("transfer", None)
    flops = 2 * size**3 / min(seconds.values())
    print(f"\nlimits, in snapshots a second, at {flops / 1e12:.3g} TFLOP/s")
    for name, count in FLOP_COUNTS.items():
        print(f"  {name:<34}{flops / count:14,.0f}")
    if transfer_seconds:
        print(f"  {'transfer':<34}{pinned.numel() / (30 * 128) / transfer_seconds:14,.0f}")


def time_profile() -> None:
    w = load_snapshots(30)
    centroids, k_means = w.regime.cluster(w.regime.train_profile()), KMeans(3, random_state=0)
    k_means.fit(baseline.compute_profiles(w))

    def fit_kmeans(starts: int) -> object:
        return KMeans(3, n_init=starts, random_state=0).fit_predict(baseline.compute_profiles(w))

    def predict_without_numbagg() -> object:
        with xr.set_options(use_numbagg=False):
            return k_means.predict(baseline.compute_profiles(w))

    def run_all_steps() -> object:
        return w.regime.assign(w.regime.cluster(w.regime.train_profile()))

    cases = {
        "assign, profile": {
            "xregime": lambda: w.regime.assign(centroids),
            "std with numbagg, predict": lambda: k_means.predict(baseline.compute_profiles(w)),
            "std without numbagg, predict": predict_without_numbagg,
        },
        "train_profile and assign": {
            "xregime": lambda: (w.regime.train_profile(), w.regime.assign(centroids)),
            "xregime, with cluster as well": run_all_steps,
            "std, KMeans(n_init=10)": lambda: fit_kmeans(10),
            "std, KMeans(n_init=1)": lambda: fit_kmeans(1),
        },
    }
    for title, calls in cases.items():
        compare_rates(title, {name: (call, count_snapshots(w)) for name, call in calls.items()})


def time_files() -> None:
    centroids, network = fit_default_centroids(), baseline.PaperVAE().to(baseline.DEVICE)
    k_means = KMeans(3, n_init=1).fit(np.random.default_rng(0).random((9, 1024), np.float32))
    with tempfile.TemporaryDirectory() as directory:
        pattern = inputs.write_spcam("control", 8, Path(directory))
        ds, first = xr.open_mfdataset(pattern), min(Path(directory).iterdir())
        subset = ds.CRM_W.isel(time=slice(6 if ON_GPU else 1), crm_ny=0)

        def run_baseline() -> None:
            samples = baseline.stack_samples(subset, ("crm_nz", "crm_nx"))
            k_means.predict(baseline.encode_samples(network, samples))

        candidates = {
            "xregime, open_mfdataset": (
                lambda: ds.regime.assign(centroids).compute(),
                count_snapshots(ds.CRM_W),
            ),
            "xregime, one file without dask": (
                lambda: xr.open_dataset(first).regime.assign(centroids),
                count_snapshots(ds.CRM_W) // 8,
            ),
            "stack, PyTorch, scikit-learn": (run_baseline, count_snapshots(subset)),
        }
        compare_rates("assign from SPCAM-layout netCDF files", candidates)


def time_encode() -> None:
    w = load_snapshots(10 if ON_GPU else 1)
    model = w[0, 0].regime.train_vae(preset="paper", epochs=1)
    own = {"xregime": (lambda: w.regime.encode(model), count_snapshots(w))}
    compare_rates("encode, paper preset", own | build_baseline_encoders(w))


def time_train() -> None:
    w = xregime.datasets.columns().w
    default = {"xregime": (w.regime.train_vae, 1)}
    if ON_GPU:
        default["xregime on the CPU"] = partial(w.regime.train_vae, device="cpu"), 1
    compare_rates("train_vae, default preset, whole calls", default, rounds=2 if ON_GPU else 1)

    subset, epochs = (load_snapshots(10), 20) if ON_GPU else (w[:40], 3)
    network = baseline.PaperVAE().to(baseline.DEVICE)
    samples = baseline.stack_samples(subset[: round(0.9 * len(subset))])
    # xregime's time includes sampling, scaling, validation and scoring; the baseline's does not.
    train = partial(subset.regime.train_vae, preset="paper", epochs=epochs)
    candidates: dict[str, Candidate] = {
        "xregime": (train, epochs * len(samples)),
        "PyTorch": (lambda: baseline.train_epoch(network, samples), len(samples)),
    }
    if baseline.HAS_KERAS:
        vae, images = baseline.build_keras_models()[1], samples.transpose(0, 2, 3, 1)
        fit = partial(vae.fit, images, images, baseline.BATCH_SIZE, verbose=0)
        candidates["Keras"] = fit, len(samples)
    title = f"train_vae, paper preset, {epochs} epochs of {len(samples):,} snapshots"
    compare_rates(title, candidates, rounds=2)


def time_cluster() -> None:
    model = xregime.datasets.pretrained().model
    latents = xregime.datasets.tropics(days=12).regime.encode(model).values.reshape(-1, 1024)
    latents = xr.DataArray(latents[:160_000], dims=("sample", "latent"))
    results = {}

    def build_candidate(features: str) -> Candidate:
        return lambda: results.update(
            {features: latents.regime.cluster(model, features=features)}
        ), 160_000

    def fit_with_sklearn() -> None:
        results["sklearn"] = KMeans(3, n_init=10, random_state=0).fit(latents.values)

    candidates = {
        "xregime": build_candidate("auto"),
        "xregime, features='latent'": build_candidate("latent"),
    }
    compare_rates(
        "cluster, 160,000 latents",
        candidates | {"scikit-learn": (fit_with_sklearn, 160_000)},
        rounds=1,
    )

    features = latents.values
    inertia = euclidean_distances(features, results["latent"].values, squared=True).min(1).sum()
    ratio = inertia / results["sklearn"].inertia_
    print(f"  inertia of features='latent' over scikit-learn's: {ratio:.5f}")


def time_pca() -> None:
    for steps in (1, 10):
        w = load_snapshots(steps)
        flat = w.values.reshape(count_snapshots(w), -1)
        candidates = {
            "xregime": (w.regime.train_pca, count_snapshots(w)),
            "scikit-learn, exact": (
                partial(PCA(50, svd_solver="covariance_eigh").fit, flat),
                count_snapshots(w),
            ),
            "scikit-learn, randomised": (
                partial(PCA(50, svd_solver="randomized").fit, flat),
                count_snapshots(w),
            ),
        }
        compare_rates(f"train_pca, {count_snapshots(w):,} snapshots", candidates, rounds=2)


def time_probabilities() -> None:
    complete = inputs.make_labeled_tropics("control", 540)
    for gaps, ds in {
        "no NaN": complete,
        "5% NaN": inputs.add_missing_values(complete),
    }.items():
        calls = {
            "xregime": ds.regime.probabilities,
            "xarray": partial(baseline.compute_probabilities, ds.label, gaps != "no NaN"),
            "flox": partial(baseline.compute_probabilities_with_flox, ds.label),
        }
        candidates = {name: (call, ds.label.size) for name, call in calls.items()}
        compare_rates(f"probabilities, 3,240 x 16 x 144, {gaps}", candidates, rounds=9)


def time_dask() -> None:
    from distributed import Client

    w, centroids = load_snapshots(48), fit_default_centroids()
    chunked = w.chunk(time=1)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(**options, set_as_default=False) as client:
        remote = client.persist(xregime.datasets.tropics(days=8).w)
        candidates = {
            "in memory": lambda: w.regime.assign(centroids),
            "dask's threads": lambda: chunked.regime.assign(centroids).compute(scheduler="threads"),
            "two processes": lambda: client.compute(remote.regime.assign(centroids)).result(),
        }
        compare_rates(
            "assign through dask",
            {name: (call, count_snapshots(w)) for name, call in candidates.items()},
        )


_FIRST_CALL = """
import time, numpy, xarray
start = time.perf_counter()
import xregime
imported = time.perf_counter()
w = numpy.random.default_rng(0).random((100, 30, 128), "f4")
w = xarray.DataArray(w, dims=("time", "z", "x"), attrs={"units": "m/s"})
w.regime.assign(xregime.datasets.pretrained())
print(imported - start, time.perf_counter() - imported)
"""


def time_start() -> None:
    runs = [subprocess.check_output([sys.executable, "-c", _FIRST_CALL]).split() for _ in range(3)]
    importing, first_call = np.array(runs, float).min(axis=0)
    print(f"\nimport xregime, after xarray: {importing:.2f} s")
    print(f"loading centroids and a first assign of 100 snapshots: {first_call:.2f} s")


if __name__ == "__main__":
    cases = [time_start, time_assign, time_files, time_dask, time_profile, time_encode, time_train]
    cases += [time_pca, time_cluster, time_probabilities, time_limits]
    selected = sys.argv[1:] or (
        ["assign", "files", "encode", "train", "limits"] if ON_GPU else None
    )
    xregime.set_options(progress=False, cuda_graphs=True)
    print(describe_machine())
    for case in cases:
        if selected is None or case.__name__.removeprefix("time_") in selected:
            case()
