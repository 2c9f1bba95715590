"""Region series beside nilearn, and EEG connectivity beside mne-connectivity: time and agreement.

python benchmarks/readers.py

Both sides get one thread and the same synthetic input. Times are of the CPU: the best of five.
"""

import tempfile
import time
import warnings
from pathlib import Path

import nibabel
import numpy as np
import torch
from mne_connectivity import spectral_connectivity_epochs
from nilearn.maskers import NiftiLabelsMasker
from threadpoolctl import threadpool_limits

from gnnmed.readers.atlas import read_atlas, region_series
from gnnmed.signals.cleaning import Cleaning
from gnnmed.signals.spectra import Spectra

GRID, VOLUMES, REGIONS = (63, 75, 61), 150, 200
CHANNELS, EPOCHS, RATE, SECONDS = 64, 60, 256, 2
BANDS = [(4, 8), (8, 13), (13, 30), (30, 45)]


def compare(title, theirs, ours):
    best = {}
    results = {side: side() for side in (theirs, ours)}
    for _ in range(5):
        for side in results:
            start = time.process_time()
            side()
            best[side] = min(best.get(side, np.inf), time.process_time() - start)
    error = np.abs(results[ours] - results[theirs]).max() / np.abs(results[theirs]).max()
    times = f"{best[theirs]:8.3f} s {best[ours]:8.3f} s {best[theirs] / best[ours]:6.1f}×"
    print(f"{title:<28}{times} {error:10.0e}", flush=True)


def write_scan(folder, random):
    """A brain-sized ellipsoid of noise in float32, with zeros around it, and an atlas of it."""
    middle = (np.array(GRID) - 1) / 2
    voxels = np.indices(GRID).reshape(3, -1).T
    voxels = voxels[np.square((voxels - middle) / (0.8 * middle)).sum(1) <= 1]
    centres = random.choice(voxels, REGIONS, replace=False)
    labels, scan = np.zeros(GRID, np.int16), np.zeros((*GRID, VOLUMES), np.float32)
    labels[tuple(voxels.T)] = np.square(voxels[:, None] - centres).sum(-1).argmin(1) + 1
    scan[tuple(voxels.T)] = random.normal(1000, 50, (len(voxels), VOLUMES))
    for name, values in {"atlas.nii.gz": labels, "scan.nii": scan, "scan.nii.gz": scan}.items():
        nibabel.save(nibabel.Nifti1Image(values, np.diag([3, 3, 3, 1])), folder / name)


def scans(folder, random):
    write_scan(folder, random)
    atlas = read_atlas(folder / "atlas.nii.gz")
    plain = NiftiLabelsMasker(folder / "atlas.nii.gz", standardize=None, reports=False).fit()
    for path in (folder / "scan.nii", folder / "scan.nii.gz"):
        compare(
            f"region means, {path.name}",
            lambda path=path: plain.transform(path),
            lambda path=path: region_series(path, atlas),
        )
    band = {"detrend": True, "high_pass": 0.01, "low_pass": 0.1}
    cleaned = NiftiLabelsMasker(
        folder / "atlas.nii.gz", standardize=None, reports=False, t_r=2.0, **band
    ).fit()
    path = folder / "scan.nii"
    compare(
        "the same .nii, band-passed",
        lambda: cleaned.transform(path),
        lambda: Cleaning(**band).apply(region_series(path, atlas), path, None, 2.0),
    )


def connectivity(random):
    epochs = random.normal(size=(EPOCHS, CHANNELS, RATE * SECONDS))
    epochs += epochs[:, :1] * random.uniform(size=(CHANNELS, 1))
    below = np.tril_indices(CHANNELS, -1)
    low, high = zip(*BANDS, strict=True)

    def theirs(method):
        found = spectral_connectivity_epochs(
            epochs,
            method=method,
            mode="fourier",
            sfreq=RATE,
            fmin=low,
            fmax=[edge - 0.01 for edge in high],
            faverage=True,
            verbose="error",
        )
        return found.get_data("dense")[below].T

    def ours(coupling):
        spectra = Spectra(RATE, RATE * SECONDS, BANDS, coupling)
        sums = spectra.sums(torch.from_numpy(epochs).float().transpose(0, 1)[None])
        return spectra.within_bands(sums)[0].numpy()[:, *below]

    compare("coherence", lambda: theirs("coh"), lambda: ours("coherence"))
    compare("phase-locking value", lambda: theirs("plv"), lambda: ours("phase_locking"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print(f"{'':<28}{'stock':>10} {'gnnmed':>10} {'faster':>7} {'difference':>10}")
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        scans(Path(scratch), np.random.default_rng(0))
        connectivity(np.random.default_rng(0))
