from dataclasses import replace

import edfio
import numpy as np
import pandas as pd
import pytest
import torch
import wfdb
from torch_geometric.data import Data

from building_support import builder, built
from gnnmed.errors import InputError
from gnnmed.tasks.events import Events
from gnnmed_sim.folds import all_predictions, run_folds
from gnnmed_sim.synthetic_eeg import Seizures, synthesise_seizures
from scenarios.recordings import write_edf
from support import Files

NOISE = np.random.default_rng(0).normal(0, 20, (1, 120 * 128))


def labels(folder, marks=(), events_file=None, window=10, stride=None, reading=None, **epochs):
    """Each window's start, with its label."""
    write_edf(folder / "a.edf", NOISE, ["Cz"], marks=marks)
    keys = {"window": window, "stride": stride, "epochs": {"column": "y", **epochs}}
    files = {"main": folder / "a.edf"} | ({"events": folder / events_file} if events_file else {})
    cases = built(builder("eeg", channels=["Cz"], **keys), files, **reading or {})
    return {float(g.start): f["y"] for g, f in zip(cases.graphs, cases.fields, strict=True)}


def test_every_form_of_a_hypnogram_gives_the_same_stages(tmp_path):
    stages = [(0, 60, "Sleep stage W"), (60, 30, "Sleep stage ?"), (90, 30, "Sleep stage 2")]
    each = [(0, "W"), (30, "W"), (60, "?"), (90, "2")]
    edfio.Edf([], annotations=[edfio.EdfAnnotation(*s) for s in stages]).write(tmp_path / "h.edf")
    table = pd.DataFrame(stages, columns=["onset", "duration", "trial_type"])
    table.to_csv(tmp_path / "events.tsv", sep="\t", index=False)
    (tmp_path / "h.csv").write_text("Onset;Stage\n" + "".join(f"0:{t};{s}\n" for t, s in each))
    times, texts = zip(*each, strict=True)
    wfdb.wrann(
        "h",
        "st",
        np.array(times) * 250,
        ['"'] * 4,
        aux_note=list(texts),
        fs=250,
        write_dir=tmp_path,
    )
    reading = {"events": {"*w": "wake", "*2": "N2"}, "ignore_events": ["*[?]"], "event_seconds": 30}
    expected = {0: "wake", 30: "wake", 90: "N2"}
    assert labels(tmp_path, stages, window=30, reading=reading) == expected
    for name in ("h.edf", "events.tsv", "h.csv", "h.st"):
        assert labels(tmp_path, (), name, window=30, reading=reading) == expected, name
    centred = labels(tmp_path, stages, window=50, stride=30, reading=reading)
    assert centred == {20: "wake"}


def test_a_window_at_each_onset(tmp_path):
    marks = [(3, 4, "T1"), (20, None, "t2"), (119, 4, "T1")]
    reading = {"events": {"T1": "left", "T2": "right"}}
    found = labels(tmp_path, marks, window=2, reading=reading, cut="onsets", offset=0.5)
    assert found == {3.5: "left", 20.5: "right"}


def test_the_time_before_a_seizure(tmp_path):
    marks = [(70, None, "sz onset"), (80, None, "sz end")]
    found = labels(
        tmp_path,
        marks,
        reading={"events": {"sz*": "seizure"}, "end_events": ["sz end"]},
        background="far",
        clearance=30,
        lead_up={"to": "seizure", "label": "before", "seconds": 30, "horizon": 10},
        leave_out=["seizure"],
    )
    assert found == dict.fromkeys([0, 10, 20, 110], "far") | dict.fromkeys([30, 40, 50], "before")


def test_a_short_event_is_not_lost_between_tiles(tmp_path):
    found = labels(tmp_path, [(21, 1, "sz")], reading={"events": {"sz": "yes"}}, background="no")
    assert [start for start, label in found.items() if label == "yes"] == [20]


def test_a_recording_with_no_annotations_can_still_be_scored(tmp_path):
    assert labels(tmp_path, window=60) == {0: None, 60: None}


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ((5, 10, "Sezure"), 'not mapped: "Sezure"'),
        ((5, None, "seizure"), "has no duration"),
        ((5, 10, "seizure artefact"), "several labels"),
    ],
)
def test_an_annotation_is_never_dropped_in_silence(mark, message, tmp_path):
    reading = {"events": {"seizure*": "yes", "*artefact": "no"}}
    with pytest.raises(InputError, match=message):
        labels(tmp_path, [mark], reading=reading, background="no")


def scored(patients, **keys):
    """Each patient is a row of true windows and a row of called ones. A window is a minute."""
    task = Events(column="y", classes=["no", "yes"], **keys)
    truth, called = ("".join(rows) for rows in zip(*patients, strict=True))
    graphs = Data(
        y=torch.tensor([int(c == "#") for c in truth]),
        follows=torch.tensor([at > 0 for row, _ in patients for at in range(len(row))]),
        seconds=torch.full([len(truth)], 60.0),
        labelled=torch.ones(len(truth), dtype=torch.bool),
        owner=torch.tensor([at for at, (row, _) in enumerate(patients) for _ in row]),
    )
    outputs, threshold = (
        torch.tensor([[3.0 if c == "#" else -3] for c in called]),
        torch.tensor(0.5),
    )
    tally = task.tally(outputs, graphs, threshold)
    assert (tally.norm(dim=1) <= 1 + 1e-6).all()
    total = sum(tally[graphs.owner == at].mean(0) for at in range(len(patients)))
    exact = task.metrics(pd.DataFrame(task.report(outputs, graphs, threshold)))
    names = ("event_sensitivity", "false_alarms_per_hour")
    return [[figures[name] for name in names] for figures in (exact, task.read(total.double()))]


def test_events_and_false_alarms_are_counted_within_each_patient():
    one = (".##..##..#", "..##....##")
    other = ("##........" + "." * 10, "....##..#." + "." * 9 + "#")
    exact, released = scored([one, other])
    assert exact == pytest.approx([2 / 4, 3 / 0.5])
    assert released == pytest.approx([(2 / 3 + 0) / 2, (0 + 9) / 2], abs=1e-5)
    assert scored([one, other], persistence=2)[0] == pytest.approx([1 / 4, 2 / 0.5])
    assert scored([other], most_false_alarms=4)[1][1] == pytest.approx(4)


def test_an_alarm_that_never_stops_is_mostly_false():
    assert scored([("#" + "." * 59, "#" * 60)])[0] == pytest.approx([1, 11])


def test_seizures_are_found_in_three_hospitals_files(tmp_path):
    synthesise_seizures(Seizures(patients=24, minutes=2), tmp_path)
    files = Files(tmp_path)
    study = files.study("privacy.noise=off", "split.test=0.4")
    patients = files.patients(study)
    (fold,) = run_folds(study, [replace(p, site="one") for p in patients], None, seed=0)
    exact = study.target.metrics(all_predictions([fold]))
    for figures in (exact, fold.outcome.released):
        assert figures["event_sensitivity"] > 0.7
        assert figures["false_alarms_per_hour"] < 10
