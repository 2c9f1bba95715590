import edfio
import numpy as np

from scenarios import scenario
from scenarios.motion import write_study

CHANNELS = ["F3", "F4", "C3", "C4", "O1", "O2"]


def write_edf(path, values, names=CHANNELS, rate=128, unit="uV", marks=()):
    signals = [
        edfio.EdfSignal(row, rate, label=name, physical_dimension=unit)
        for name, row in zip(names, values, strict=True)
    ]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(*mark) for mark in marks]).write(path)


def heartbeats(random, leads=12, seconds=10, rate=100, t_wave=300):
    """Microvolts, and the times of the R waves."""
    time = np.arange(seconds * rate) / rate
    beats = np.cumsum(random.uniform(0.7, 0.9, 2 * seconds))
    lag = time[:, None] - beats
    one = 1000 * np.exp(-((lag / 0.02) ** 2)) + t_wave * np.exp(-(((lag - 0.27) / 0.06) ** 2))
    noise = 10 * random.normal(size=(leads, len(time)))
    return random.uniform(0.5, 1.5, (leads, 1)) * one.sum(1) + noise, beats[beats < seconds]


@scenario
def eeg(folder, patients=12):
    """Cases have an alpha rhythm at the back of the head."""
    graph = f'kind = "eeg"\nchannels = {CHANNELS}\nedges = "coherence"\nneighbours = 2'
    random, time = np.random.default_rng(0), np.arange(8 * 128) / 128
    for patient, case in write_study(folder, graph, 'files = "{id}.edf"', patients=patients):
        values = 20 * random.normal(size=(6, len(time)))
        values[4:] += 20 * case * np.sin(2 * np.pi * 10 * time)
        write_edf(folder / f"{patient}.edf", values)


@scenario
def seizures(folder):
    """Each window has its own label, and patients have from 6 to 17 of them."""
    graph = (
        f'kind = "eeg"\nchannels = {CHANNELS[:4]}\nwindow = 2\n'
        'epochs = { column = "state", background = "calm" }'
    )
    target = 'kind = "events"\ncolumn = "state"\nclasses = ["calm", "seizure"]'
    cohort = 'files = "{id}.edf"\nevents = { sz = "seizure" }'
    random = np.random.default_rng(0)
    for number, (patient, _) in enumerate(write_study(folder, graph, cohort, target=target)):
        values = 20 * random.normal(size=(4, (12 + 2 * number) * 128))
        values[:, 4 * 128 : 8 * 128] += 80 * np.sin(2 * np.pi * 3 * np.arange(4 * 128) / 128)
        write_edf(folder / f"{patient}.edf", values, CHANNELS[:4], marks=[(4, 4, "sz")])


@scenario
def ecg(folder):
    """Cases have inverted T waves."""
    graph = 'kind = "ecg"\nchannels = ["I", "II", "aVF", "V1"]\nwindow = 4\nfeatures = ["waves"]'
    cohort = 'files = "{id}.npy"\nchannels = ["I", "II", "V1"]\nrate = 100\nunit = "uV"'
    random = np.random.default_rng(0)
    for patient, case in write_study(folder, graph, cohort):
        np.save(folder / f"{patient}.npy", heartbeats(random, 3, 4, t_wave=300 - 600 * case)[0].T)


@scenario
def visibility(folder):
    """Intervals between heartbeats, in milliseconds. Those of cases drift."""
    graph = 'kind = "visibility"\nchannels = ["RR"]\nrate = 1\nwindow = 12'
    random = np.random.default_rng(0)
    for patient, case in write_study(folder, graph, 'files = "{id}.txt"\nholds = "intervals"'):
        steps = 20 * random.normal(size=40)
        np.savetxt(folder / f"{patient}.txt", 850 + (steps.cumsum() if case else steps), fmt="%.0f")
