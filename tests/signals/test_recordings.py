import sys

import edfio
import mne
import numpy as np
import pybv
import pytest
import torch
import wfdb

from building_support import builder, built, features, record_of
from gnnmed.errors import InputError
from gnnmed.extras import MissingExtra
from gnnmed.graphs import recorded
from gnnmed.readers.recordings.opening import open_recording
from gnnmed.signals.electrodes import MONTAGES, position
from gnnmed.signals.montage import derive
from scenarios.recordings import write_edf
from support import real_data

NAMES = ["F3", "F4", "T7", "T8", "O1", "O2"]
HERTZ = np.array([2, 6, 10, 20, 35])
SIZES = np.random.default_rng(0).uniform(5, 30, (6, 5))


def rhythms(rate, seconds=20):
    """Microvolts: in each channel, one sine in each band."""
    time = np.arange(seconds * rate) / rate
    return SIZES @ np.sin(2 * np.pi * HERTZ[:, None] * time)


def eeg(**keys):
    return builder("eeg", **{"channels": NAMES, **keys})


def write_formats(folder):
    """One recording, with other names, orders, units, rates and levels. Gives the readings."""
    spelt = ["EEG F3-REF", "EEG F4-REF", "EEG T3-REF", "EEG T4-REF", "EEG O1-REF", "EEG O2-REF"]
    write_edf(folder / "old.edf", rhythms(500)[::-1] / 1000, spelt[::-1], 500, "mV")
    mixed = [
        edfio.EdfSignal(rhythms(rate)[at], rate, label=f"{name}..".title(), physical_dimension="uV")
        for at, (name, rate) in enumerate(zip(NAMES, [200, 256] * 3, strict=True))
    ]
    edfio.Edf([*mixed, edfio.EdfSignal(np.arange(20.0), 1, label="SpO2")]).write(folder / "m.edf")
    wide = [
        edfio.BdfSignal(row + 20_000, 512, label=name, physical_dimension="uV")
        for name, row in zip(NAMES, rhythms(512), strict=True)
    ]
    edfio.Bdf(wide).write(folder / "offset.bdf")
    raw = mne.io.RawArray(rhythms(250) / 1e6, mne.create_info(NAMES, 250, "eeg"), verbose=False)
    raw.save(folder / "a_raw.fif", verbose=False)
    pybv.write_brainvision(
        data=rhythms(1000) / 1e6, sfreq=1000, ch_names=NAMES, fname_base="v", folder_out=folder
    )
    wfdb.wrsamp("w", 360, ["uV"] * 6, NAMES, rhythms(360).T, fmt=["16"] * 6, write_dir=str(folder))
    np.savetxt(folder / "a.csv", rhythms(128).T, delimiter=",", header=",".join(NAMES), comments="")
    np.savetxt(folder / "column.txt", rhythms(128).ravel())
    plain = {"rate": 128, "unit": "uV"}
    names = ["old.edf", "m.edf", "offset.bdf", "a_raw.fif", "v.vhdr", "w.hea", "w"]
    column = plain | {"channels": NAMES, "samples": 20 * 128}
    return {name: {} for name in names} | {"a.csv": plain, "column.txt": column}


def test_every_format_gives_the_true_band_power(tmp_path):
    expected = torch.tensor(np.log10(SIZES**2 / 2) - 1).float()
    for name, reading in write_formats(tmp_path).items():
        found = features(eeg(), tmp_path / name, **reading)[0]
        torch.testing.assert_close(found, expected, atol=0.02, rtol=0, msg=name)


def test_every_format_notices_that_it_is_cut_short(tmp_path):
    graph = eeg()
    for name, reading in write_formats(tmp_path).items():
        sources = graph.sources(record_of(graph, tmp_path / name))
        samples = max(sources, key=lambda path: path.stat().st_size)
        samples.write_bytes(samples.read_bytes()[:-1130])
        with pytest.raises(InputError, match="cut short"):
            built(graph, tmp_path / name, **reading)


def test_reading_in_stretches_changes_nothing(tmp_path, monkeypatch):
    noise = 20 * np.random.default_rng(0).normal(size=(6, 60 * 250))
    write_edf(tmp_path / "a.edf", noise, NAMES, 250)
    graphs = [eeg(features=["raw"], notch=[50], stride=3), eeg(edges="coherence")]
    whole = [built(graph, tmp_path / "a.edf").graphs for graph in graphs]
    monkeypatch.setattr(recorded, "_BLOCK_VALUES", 7000)
    for graph, expected in zip(graphs, whole, strict=True):
        for one, other in zip(built(graph, tmp_path / "a.edf").graphs, expected, strict=True):
            torch.testing.assert_close(one.to_dict(), other.to_dict())


def test_filters_keep_the_band_and_its_phase(tmp_path):
    time = np.arange(60 * 256) / 256
    wanted, drift, mains, high = (30 * np.sin(2 * np.pi * f * time) for f in (11, 0.02, 50, 100))
    write_edf(tmp_path / "a.edf", [wanted + drift + mains + high], ["Cz"], 256)
    graph = eeg(channels=["Cz"], features=["raw"], rate=256, low_pass=70, notch=[50], window=20)
    found = 30 * features(graph, tmp_path / "a.edf")[1].flatten()
    np.testing.assert_allclose(found, wanted[20 * 256 : 40 * 256], atol=0.5)


@pytest.mark.parametrize(
    ("wanted", "held", "expected"),
    [
        ("T7", ["ECG", "EEG T3"], [0, 1]),
        ("FC5", ["Fc5.", "Fc3."], [1, 0]),
        ("C3", ["C3-A2", "C4-A1"], [1, 0]),
        ("C3", ["C3-Cz", "C4-Cz", "O1-Cz"], [1, 0, 0]),
        ("C3", ["C3-P3", "P3-O1"], [0, 0]),
        ("F7-T7", ["EEG T3-LE", "EEG F7-LE"], [-1, 1]),
        ("F7-T7", ["T7-F7"], [-1]),
        ("Fp1-T7", ["FP1-F7", "F7-T7"], [1, 1]),
        ("C3-C4", ["C3-A2", "C4-A1"], [0, 0]),
        ("MEG0113", ["MEG 0112", "MEG 0113"], [0, 1]),
        ("aVR", ["ECG I", "avr"], [0, 1]),
        ("aVL", ["Lead II", "Lead I"], [-0.5, 1]),
    ],
)
def test_channels_are_matched_or_derived(wanted, held, expected):
    assert derive([wanted], held).tolist() == [expected]


def test_electrodes_lie_where_mne_puts_them():
    known = mne.channels.make_standard_montage("spherical_1010").get_positions()["ch_pos"]
    for name, place in known.items():
        np.testing.assert_allclose(position(name) / 95, place / np.linalg.norm(place), atol=1e-3)
    assert all(position(name) is not None for name in MONTAGES["double-banana"].split())


def test_dead_and_missing_channels(tmp_path):
    values = rhythms(128)
    values[0] = 5
    write_edf(tmp_path / "a.edf", values, [*NAMES[:5], "Right back"])
    with pytest.raises(InputError, match=r"Dead channels: F3. Missing channels: O2..*Right back"):
        built(eeg(interpolate=1), tmp_path / "a.edf")
    cases = built(eeg(interpolate=1), tmp_path / "a.edf", rename={"right back": "O2"})
    assert "Dead channels: F3" in str(cases.notes[0])
    assert cases.graphs[0].x.min() > 0


def test_the_average_reference_hides_which_one_a_site_used(tmp_path):
    names, noise = MONTAGES["10-20"].split(), np.random.default_rng(0).normal(0, 20, (20, 1024))
    write_edf(tmp_path / "a.edf", noise[:19], names)
    write_edf(tmp_path / "b.edf", noise[:19] - noise[19], names)
    one, other = (features(eeg(channels="10-20"), tmp_path / name) for name in ("a.edf", "b.edf"))
    torch.testing.assert_close(one, other, atol=1e-3, rtol=0)


def test_meg_needs_no_positions(tmp_path):
    info = mne.create_info(["MEG 0111", "MEG 0112"], 200, ["mag", "grad"])
    tesla = rhythms(200)[:2] * [[1e-14], [1e-13]]
    mne.io.RawArray(tesla, info, verbose=False).save(tmp_path / "m_raw.fif", verbose=False)
    found = features(eeg(channels=["MEG0111", "MEG0112"]), tmp_path / "m_raw.fif")[0]
    np.testing.assert_allclose(found, np.log10(SIZES[:2] ** 2 / 2) - 1, atol=0.02)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"unit": ""}, "has no unit"),
        ({"unit": "mV"}, "Set the right unit"),
        ({"rate": 64}, "too slowly"),
        ({"rate": 2560}, "no window of 4 s"),
    ],
)
def test_recordings_that_cannot_serve(keys, message, tmp_path):
    write_edf(tmp_path / "a.edf", rhythms(128), NAMES, **keys)
    with pytest.raises(InputError, match=message):
        built(eeg(), tmp_path / "a.edf")


def test_artefacts_gaps_and_marked_stretches_are_left_out(tmp_path):
    values = rhythms(128)
    values[2, 6 * 128] = 2000
    write_edf(tmp_path / "a.edf", values, NAMES, marks=[(13, 1, "BAD_muscle")])
    cases = built(eeg(cases="windows", reject=500), tmp_path / "a.edf")
    assert [float(case.start) for case in cases.graphs] == [0, 8, 16]
    values[2, 6 * 128] = np.nan
    np.save(tmp_path / "a.npy", values.T)
    cases = built(eeg(cases="windows"), tmp_path / "a.npy", rate=128, unit="uV", channels=NAMES)
    assert [float(case.start) for case in cases.graphs] == [0, 8, 12, 16]


def test_an_absent_library_names_its_extra(tmp_path, monkeypatch):
    write_edf(tmp_path / "a.edf", rhythms(128), NAMES)
    monkeypatch.setitem(sys.modules, "edfio", None)
    with pytest.raises(MissingExtra, match=r'pip install "\.\[signals\]"'):
        built(eeg(), tmp_path / "a.edf")


@pytest.mark.parametrize("name", ["eeg_motor/S003R03.edf", "eeg_arithmetic/Subject00_1.edf"])
def test_real_edf_reads_as_in_mne(name):
    path = real_data(name.split("/")[0]).parent / name
    raw = mne.io.read_raw(path, verbose=False)
    recording = open_recording(path, eeg().Reading())
    found = recording.read(list(range(19)), 100, 900)
    np.testing.assert_allclose(found, raw.get_data(range(19), 100, 900) * 1e6, atol=1e-9)
    assert [event.onset for event in recording.events()] == list(raw.annotations.onset)
