"""What MNE, edfio and wfdb leave to their callers."""

from datetime import time

import edfio
import mne
import numpy as np
import pybv
import pytest
import wfdb

from building_support import builder, built
from gnnmed.errors import InputError
from gnnmed.readers.event_files import read_events
from gnnmed.readers.recordings.base import RecordingReading
from gnnmed.readers.recordings.opening import open_recording, recording_files
from scenarios.recordings import write_edf

NAMES = ["C3", "C4"]
NOISE = np.random.default_rng(0).normal(0, 20, (2, 20 * 128))
GRAPH = builder("eeg", channels=NAMES, cases="windows")


def opened(path):
    return open_recording(path, RecordingReading())


def raw_of(microvolts, **keys):
    info = mne.create_info(NAMES, 128, "eeg")
    return mne.io.RawArray(microvolts / 1e6, info, verbose="error", **keys)


def brainvision(folder, name="v", change=("", ""), markers=""):
    keys = {"sfreq": 128, "ch_names": NAMES, "fname_base": name, "folder_out": folder}
    pybv.write_brainvision(data=NOISE / 1e6, **keys)
    header = folder / f"{name}.vhdr"
    header.write_text(header.read_text("utf-8").replace(*change), "utf-8")
    with header.with_suffix(".vmrk").open("a") as stream:
        stream.write(markers)
    return header


@pytest.mark.parametrize("date", [None, 1e9])
def test_onsets_count_from_the_first_sample_of_a_cropped_fif_file(date, tmp_path):
    raw = raw_of(NOISE, first_samp=700).set_meas_date(date)
    raw.set_annotations(mne.Annotations([5], [1], ["x"])).crop(2)
    raw.save(tmp_path / "a_raw.fif", verbose="error")
    with mne.use_log_level("info"):
        assert opened(tmp_path / "a_raw.fif").events() == [(3, 1, "x")]
        assert mne.utils.logger.level == 20


def test_a_fif_file_that_stops_between_buffers_is_cut_short(tmp_path):
    raw_of(NOISE).save(tmp_path / "a_raw.fif.gz", verbose="error")
    assert opened(tmp_path / "a_raw.fif.gz").seconds == 20
    raw_of(NOISE).save(path := tmp_path / "a_raw.fif", verbose="error")
    ending, buffer = 56, 16 + 2 * 128 * 4
    path.write_bytes(path.read_bytes()[: -ending - 5 * buffer])
    with pytest.raises(InputError, match="cut short"):
        opened(path)


def test_a_split_fif_file_is_one_recording(tmp_path):
    path = tmp_path / "[a]_raw.fif"
    parts = raw_of(np.tile(NOISE, 8)).save(path, split_size=2**20 + 100_000, verbose="error")
    assert len(parts) == 2 and recording_files(path) == parts
    assert opened(path).seconds == 160
    with pytest.raises(InputError, match="later part of"):
        opened(parts[1])


@pytest.mark.parametrize(
    ("change", "reading"),
    [
        (("µV", "mV"), {"unit": "uV"}),
        (("[Comment]", "[Coordinates]\nCh1=1,-45,0\nCh2=0,0,0\n[Comment]"), {}),
    ],
    ids=["a wrong unit overruled", "a channel with no position"],
)
def test_brainvision_channels_keep_their_own_unit(change, reading, tmp_path):
    expected = built(GRAPH, brainvision(tmp_path)).graphs[0].x
    found = built(GRAPH, brainvision(tmp_path, "other", change), **reading).graphs[0].x
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_no_window_spans_a_pause(tmp_path):
    markers = f"Mk1=New Segment,,1,1,0\nMk2=New Segment,,{6 * 128},1,0\n"
    cases = built(GRAPH, brainvision(tmp_path, markers=markers))
    assert [float(case.start) for case in cases.graphs] == [0, 8, 12, 16]


def test_big_endian_brainvision_is_refused(tmp_path):
    change = ("[Binary Infos]", "[Binary Infos]\nUseBigEndianOrder=YES")
    with pytest.raises(InputError, match="byte order"):
        opened(brainvision(tmp_path, change=change))


def test_a_brainvision_header_names_its_files_in_its_codepage(tmp_path):
    assert {*recording_files(brainvision(tmp_path, "größe"))} == {*tmp_path.iterdir()}


def test_padding_after_an_edf_files_records_is_not_signal(tmp_path):
    write_edf(path := tmp_path / "a.edf", NOISE, NAMES)
    content = path.read_bytes()
    for changed in (content + bytes(4096), content[:236] + b"-1      " + content[244:]):
        path.write_bytes(changed)
        assert opened(path).seconds == 20


def test_annotations_that_cannot_be_read_say_why(tmp_path):
    write_edf(path := tmp_path / "a.edf", NOISE, NAMES, marks=[(1, 1, "geoffnet")])
    path.write_bytes(path.read_bytes().replace(b"geoff", b"ge\xf6ff"))
    with pytest.raises(InputError, match="not in UTF-8"):
        opened(path).events()
    wfdb.wrann("w", "atr", np.array([500]), ["N"], write_dir=str(tmp_path))
    with pytest.raises(InputError, match=r"Put w\.hea beside"):
        read_events(tmp_path / "w.atr", path)


def test_an_edf_channel_that_cannot_be_calibrated_is_dead(tmp_path):
    write_edf(path := tmp_path / "a.edf", NOISE, NAMES)
    path.write_bytes(path.read_bytes().replace(b"-32768  " * 3, b"32767   " + b"-32768  " * 2))
    assert opened(path).bad == {"C3"}


@pytest.mark.parametrize(("start", "first"), [(time(0, 0, 3), 8), (time(0), 0)])
def test_a_hypnogram_counts_from_its_own_start(start, first, tmp_path):
    files = {"main": tmp_path / "a.edf", "events": tmp_path / "h.edf"}
    each = zip(NAMES, NOISE, strict=True)
    signals = [edfio.EdfSignal(row, 128, label=n, physical_dimension="uV") for n, row in each]
    edfio.Edf(signals, starttime=time(23, 59, 55)).write(files["main"])
    stages = [edfio.EdfAnnotation(0, 8, "W")]
    edfio.Edf([], starttime=start, annotations=stages).write(files["events"])
    graph = builder("eeg", channels=NAMES, epochs={"column": "stage"})
    cases = built(graph, files, events={"W": "wake"})
    assert [float(case.start) for case in cases.graphs] == [first, first + 4]


def test_wfdb_channels_keep_their_own_rates(tmp_path):
    fast, slow = NOISE[0], NOISE[1, ::4]
    keys = {"samps_per_frame": [4, 1], "fmt": ["16"] * 2, "adc_gain": [100] * 2, "baseline": [0, 0]}
    wfdb.wrsamp("w", 32, ["uV"] * 2, NAMES, e_p_signal=[fast, slow], write_dir=tmp_path, **keys)
    recording = opened(tmp_path / "w.hea")
    assert recording.rates == [128, 32]
    np.testing.assert_allclose(recording.read([0], 5, 103)[0], fast[5:103], atol=0.01)
    np.testing.assert_allclose(recording.read([1], 5, 103)[0], slow[5:103], atol=0.01)
