import itertools

import numpy as np
import pytest
import torch
from mne_connectivity import spectral_connectivity_epochs

from building_support import builder, built, features
from gnnmed.errors import InputError
from gnnmed.graphs.visibility import visible
from gnnmed.signals.beats import find_beats
from gnnmed.signals.spectra import Spectra
from scenarios.motion import LIMBS
from scenarios.recordings import CHANNELS, heartbeats, write_edf

BANDS = [(4, 8), (8, 13), (13, 30)]


@pytest.mark.parametrize(("ours", "theirs"), [("coherence", "coh"), ("phase_locking", "plv")])
def test_coupling_agrees_with_mne_connectivity(ours, theirs):
    epochs = np.random.default_rng(0).normal(size=(20, 5, 256))
    epochs[:, 1] += np.roll(epochs[:, 0], 3, axis=-1)
    expected = spectral_connectivity_epochs(
        epochs,
        method=theirs,
        mode="fourier",
        sfreq=128,
        fmin=[low for low, _ in BANDS],
        fmax=[high - 0.01 for _, high in BANDS],
        faverage=True,
        verbose="error",
    ).get_data("dense")
    spectra = Spectra(128, 256, BANDS, ours)
    sums = spectra.sums(torch.tensor(epochs).float().transpose(0, 1)[None])
    found = spectra.within_bands(sums)[0].tril(-1).permute(1, 2, 0)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_entropy_of_a_sine_and_the_log_covariance_of_two():
    time = torch.arange(256) / 128
    waves = torch.stack([10 * (20 * np.pi * time).sin(), 20 * (20 * np.pi * time).cos()])
    spectra = Spectra(128, 256, [(8, 13)], covariances=True)
    sums = spectra.sums(waves[None, :, None])
    entropy = np.log(2 * np.pi * np.e * np.array([50, 200])) / 2
    np.testing.assert_allclose(spectra.entropy(sums).flatten(), entropy, atol=1e-3)
    logs = np.diag(np.log([0.4 + 0.01, 1.6 + 0.01]))
    np.testing.assert_allclose(spectra.log_covariance(sums)[0, 0], logs, atol=1e-3)


@pytest.fixture(scope="module")
def coupled(tmp_path_factory):
    """F3 and O2 share a signal. In C3, the theta and beta rhythms swell and fade together."""
    time = np.arange(60 * 128) / 128
    values = 10 * np.random.default_rng(0).normal(size=(6, len(time)))
    values[5] += 2 * values[0]
    swell = 20 * (1.2 + np.sin(2 * np.pi * time / 15))
    values[2] += swell * (np.sin(2 * np.pi * 6 * time) + np.sin(2 * np.pi * 20 * time))
    path = tmp_path_factory.mktemp("coupled") / "a.edf"
    write_edf(path, values)
    return path


@pytest.mark.parametrize("edges", ["correlation", "coherence", "phase_locking"])
def test_the_strongest_edge_is_the_planted_one(edges, coupled):
    graph = builder("eeg", channels=CHANNELS, edges=edges, features=["strength"])
    case = built(graph, coupled).graphs[0]
    assert case.adj[0, 5] == case.adj.max()
    assert set(case.x.mean(1).topk(2).indices.tolist()) == {0, 5}


def test_layers_link_channels_within_a_band_and_bands_within_a_channel(coupled):
    flat = builder("eeg", channels=CHANNELS, bands=BANDS, edges="coherence")
    layered = builder("eeg", channels=CHANNELS, bands=BANDS, edges="coherence", layers=True)
    case, node = built(layered, coupled).graphs[0], layered.layout.names.index
    assert case.x[node("C3 13–30 Hz"), 0] == features(flat, coupled)[0, 2, 2]
    assert case.adj[node("F3 8–13 Hz"), node("O2 8–13 Hz")] > 0.8
    assert case.adj[node("C3 4–8 Hz"), node("C3 13–30 Hz")] > 0.8
    assert case.adj[node("C4 4–8 Hz"), node("C4 13–30 Hz")] < 0.4
    assert case.adj[node("F3 4–8 Hz"), node("O2 8–13 Hz")] == 0


def test_steps_are_the_parts_of_a_window_in_order(coupled):
    keys = {"channels": CHANNELS, "features": ["differential_entropy", "covariance"], "segment": 1}
    stepped = features(builder("eeg", window=6, steps=3, **keys), coupled)
    parts = features(builder("eeg", window=2, cases="windows", **keys), coupled)
    torch.testing.assert_close(stepped.transpose(1, 2).flatten(0, 1), parts)


def test_distance_edges_join_neighbours():
    layout = builder("eeg", channels="10-20").layout
    near = layout.adj[layout.names.index("Cz")].nonzero().flatten()
    assert {layout.names[at] for at in near} == {"Fz", "Pz", "C3", "C4"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"channels": ["T3", "T7"]}, "the same one"),
        ({"channels": "10-21"}, 'Did you mean "10-20"'),
        ({"channels": ["G1", "G2"], "edges": "distance"}, "Give positions"),
        ({"bands": [[30, 80]]}, "within what the filters pass"),
        ({"edges": "coherence", "cases": "windows", "segment": 4}, "several segments"),
        ({"steps": 7}, "must divide"),
        ({"rate": 64}, "rate/2"),
    ],
)
def test_studies_that_cannot_work_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        builder("eeg", **{"channels": CHANNELS, **keys})


@pytest.mark.parametrize("horizontal", [False, True])
def test_visibility_follows_its_definition(horizontal):
    series = np.random.default_rng(0).integers(0, 6, 25)
    found = visible(torch.tensor(series).float()[None], horizontal=horizontal)[0]
    for a, b in itertools.combinations(range(25), 2):
        between = np.arange(a + 1, b)
        line = series[a] * (b - between) + series[b] * (between - a)
        line = min(series[a], series[b]) * (b - a) if horizontal else line
        assert found[a, b] == found[b, a] == (series[between] * (b - a) < line).all()


def test_beats_and_intervals_give_one_graph(tmp_path):
    intervals = np.random.default_rng(0).integers(700, 1000, 100)
    np.savetxt(tmp_path / "ms.txt", intervals)
    times = np.append(0, intervals.cumsum()) / 1000
    (tmp_path / "a.rr").write_text("".join(f"  {t // 60:.0f}:{t % 60:06.3f}\tN\n" for t in times))
    graph = builder("visibility", channels=["RR"], rate=1, window=20)
    expected = features(graph, tmp_path / "ms.txt", holds="intervals")
    torch.testing.assert_close(features(graph, tmp_path / "a.rr", holds="beats"), expected)
    with pytest.raises(InputError, match="not the beats of a heart"):
        built(graph, tmp_path / "ms.txt", holds="beats")


@pytest.mark.parametrize("rate", [100, 500])
def test_beats_are_found_despite_a_spike(rate):
    leads, times = heartbeats(np.random.default_rng(0), rate=rate)
    leads[3, round((times[4] + 0.45) * rate)] = 8000
    np.testing.assert_allclose(
        find_beats(torch.tensor(leads).float(), rate) / rate, times, atol=0.02
    )


def test_ecg_features(tmp_path):
    def of(t_wave, *names):
        np.save(tmp_path / "a.npy", heartbeats(np.random.default_rng(0), 2, t_wave=t_wave)[0].T)
        graph = builder("ecg", channels=["II", "V5"], features=names, edges="correlation")
        return features(graph, tmp_path / "a.npy", rate=100, unit="uV", channels=["II", "V5"])[0]

    upright, inverted = of(300, "waves"), of(-300, "waves")
    assert (upright[:, 10] > 0.5).all()
    assert (inverted[:, 10] < -0.5).all()
    assert of(300, "beat").argmax(1).flatten().tolist() == [25, 25]
    assert of(300, "raw").shape == (2, 1000, 1)
    assert 0.85 * np.exp(float(of(300, "rhythm")[0, 0]) / 4) == pytest.approx(0.8, abs=0.05)


def test_a_skeleton_is_free_of_units_place_order_and_frame_rate(tmp_path):
    graph, random = builder("skeleton", limbs=LIMBS, steps=8), np.random.default_rng(0)
    rest, swing = random.normal(size=(2, 5, 3))

    def frames(count):
        return rest + swing * np.sin(np.linspace(0, 3, count))[:, None, None]

    np.save(tmp_path / "a.npy", frames(200))
    other = (1000 * frames(500) + 70)[:, ::-1].reshape(500, 15)
    other[100, :3] = np.nan
    np.savetxt(tmp_path / "b.csv", other, delimiter=",")
    found = built(graph, tmp_path / "b.csv", joints=graph.layout.names[::-1])
    expected = features(graph, tmp_path / "a.npy")[0]
    torch.testing.assert_close(found.graphs[0].x, expected, atol=0.01, rtol=0)
    assert '"right hand" is missing' in str(found.notes[0])
    assert graph.layout.adj.sum(1).tolist() == [1, 4, 1, 1, 1]
    np.savetxt(tmp_path / "c.txt", other.T)
    with pytest.raises(InputError, match="a row for each frame"):
        built(graph, tmp_path / "c.txt")


def test_angles_wrap_round(tmp_path):
    graph = builder("skeleton", limbs=LIMBS, values="angles")
    degrees = np.random.default_rng(0).uniform(170, 190, (40, 15))
    np.save(tmp_path / "a.npy", degrees)
    np.save(tmp_path / "b.npy", np.deg2rad((degrees + 180) % 360 - 180))
    expected = features(graph, tmp_path / "a.npy")
    torch.testing.assert_close(features(graph, tmp_path / "b.npy", unit="radians"), expected)


def test_a_baseline_removes_a_recordings_own_gain(tmp_path):
    values = np.random.default_rng(0).normal(0, 10, (6, 20 * 128))
    values[:, : 4 * 128] *= 10
    graph = builder("eeg", channels=CHANNELS, cases="windows", baseline=True)
    for gain in (1, 3):
        write_edf(tmp_path / "a.edf", gain * values)
        levels = features(graph, tmp_path / "a.edf").mean((1, 2))
        np.testing.assert_allclose(levels, [2, 0, 0, 0, 0], atol=0.15)
