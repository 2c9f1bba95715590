"""A stopped command leaves no half-written output, no temporary file and no process."""

import os
import signal
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import psutil
import pytest

from gnnmed.cli import main
from gnnmed.storage.files import drafting, write_whole
from gnnmed.terminal.stopping import scratch_folder, stoppable
from support import command

INT, TERM = signal.SIGINT, signal.SIGTERM


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    earlier = signal.signal(INT, signal.default_int_handler)  # A background job ignores it.
    yield folder
    signal.signal(INT, earlier)


@pytest.fixture
def study(files_of):
    folder = files_of("connectome").folder
    return [folder / "study.toml", folder / "cohort.toml", "--set", "training.steps=2"]


def stop_at(monkeypatch, name, number):
    """From its second call on, a function is followed by a signal."""
    module, _, function = name.rpartition(".")
    __import__(module)
    plain, calls = getattr(sys.modules[module], function), []

    def stopping(*arguments, **options):
        result = plain(*arguments, **options)
        calls.append(name)
        if len(calls) > 1:
            os.kill(os.getpid(), number)
        return result

    monkeypatch.setattr(name, stopping)


def files_in(folder):
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("*"))


def test_a_stop_at_any_line_leaves_all_of_the_files_or_none(scratch, tmp_path):
    def work(out, line):
        left = iter(range(line, -1, -1))

        def trace(frame, event, _):
            if Path(frame.f_code.co_filename).name not in ("files.py", "tempfile.py", "shutil.py"):
                return None
            if event == "line" and next(left, None) == 0:
                signal.raise_signal(TERM)
            return trace

        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            with stoppable(), drafting(out) as draft:
                write_whole(Path(tempfile.mkdtemp(), "graphs"), "private")
                write_whole(draft / "one", "1")
                write_whole(draft / "two", "2")
        finally:
            sys.settrace(earlier)

    seen = set()
    for line in range(10_000):
        try:
            work(out := tmp_path / str(line), line)
            break
        except SystemExit as stopped:
            assert stopped.code == 128 + TERM
        seen.add(tuple(files_in(out)))
        assert not files_in(scratch)
    assert seen == {(), ("one", "two")}


@pytest.mark.parametrize("number", [INT, TERM])
def test_a_stopped_synth_can_be_run_again(scratch, tmp_path, monkeypatch, number):
    arguments = ["sim", "synth", "--out", tmp_path / "out", "--patients", 6]
    with monkeypatch.context() as patch:
        stop_at(patch, "numpy.savetxt", number)
        assert command(*arguments) == (128 + number, "")
    assert not files_in(tmp_path / "out") and command(*arguments)[0] == 0


@pytest.mark.parametrize(
    ("moment", "number"),
    [
        ("gnnmed.building._build_one", TERM),
        ("gnnmed_client.door.clipped_sum", INT),
        ("gnnmed.storage.results.write_whole", TERM),
    ],
)
def test_a_stopped_run(study, scratch, tmp_path, monkeypatch, moment, number):
    stop_at(monkeypatch, moment, number)
    assert command("sim", "run", *study, "--out", tmp_path / "out") == (128 + number, "")
    assert not files_in(scratch) and not files_in(tmp_path / "out")


def _killed_at_work(out):
    with stoppable(), drafting(out) as draft:
        write_whole(Path(tempfile.mkdtemp(), "graphs"), "private")
        write_whole(draft / "half", "1")
        os.kill(os.getpid(), signal.SIGKILL)


def test_the_next_command_clears_what_a_killed_one_left_but_not_a_live_one(scratch, tmp_path):
    (scratch / "gnnmed-mine").mkdir()
    write_whole(scratch / "gnnmed-mine/notes", "a user's own")
    with scratch_folder() as live:
        write_whole(live / "in-use", "private")
        job = get_context("fork").Process(target=_killed_at_work, args=(tmp_path / "out",))
        job.start()
        job.join()
        assert list(scratch.rglob("graphs")) and list(tmp_path.rglob("half"))
        assert command("sim", "synth", "--out", tmp_path / "out", "--patients", 6)[0] == 0
        assert not list(scratch.rglob("graphs")) and not list(tmp_path.rglob("half"))
        assert (live / "in-use").exists() and (scratch / "gnnmed-mine/notes").exists()


def _as_a_job(arguments, log):
    os.setsid()
    sys.stderr = log.open("w", buffering=1)
    os.dup2(sys.stderr.fileno(), 2)
    main(list(map(str, arguments)))


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "a worker is killed"])
def test_a_stopped_sweep_leaves_no_worker(study, scratch, tmp_path, how):
    arguments = ["sim", "sweep", *study, "--jobs", 2, "--out", tmp_path / "out"]
    job = get_context("fork").Process(target=_as_a_job, args=(arguments, tmp_path / "log"))
    job.start()
    try:
        workers, deadline = [], time.monotonic() + 120
        while len(workers) < 2 and job.is_alive() and time.monotonic() < deadline:
            time.sleep(0.05)
            children = psutil.Process(job.pid).children()
            workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        assert any(file.is_file() for file in scratch.rglob("*")), (tmp_path / "log").read_text()
        match how:
            case "Ctrl-C":
                os.killpg(job.pid, INT)
            case "SIGTERM":
                job.terminate()
            case _:
                for worker in workers:
                    worker.kill()
        job.join(120)
    finally:
        job.kill()
    assert job.exitcode == {"Ctrl-C": 130, "SIGTERM": 143}.get(how, 1)
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert not files_in(scratch) and not any(worker.is_running() for worker in workers)
