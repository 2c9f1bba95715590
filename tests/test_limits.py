import json

import pytest
import torch
from safetensors.torch import save_file
from torch.overrides import TorchFunctionMode

from gnnmed import limits
from gnnmed.errors import InputError
from gnnmed.storage.model_file import FORMAT, load_model
from support import command

CLASSES = f"target.classes={[str(number) for number in range(1000)]}"
VAST = ["graph={kind='connectome', regions=2000}", CLASSES, "model.kind=linear"]
GROUPS = [f"variables.{name}.categories={list(range(1000))}" for name in "abcdefgh"]
VIEW = "{kind='connectome', regions=2000}"


class Largest(TorchFunctionMode):
    values = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        self.values = max(self.values, result.numel() if torch.is_tensor(result) else 0)
        return result


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (VAST, "The model and its state"),
        ([*VAST, "model.kind=gat", "explanation.method=attention", "model.hidden=999"], "state"),
        ([CLASSES, *GROUPS, f"evaluation.subgroups={list('abcdefgh')}"], '"subgroup_evaluation"'),
        ([f"graph={{kind='views', views={{a={VIEW}, b={VIEW}, c={VIEW}}}}}"], "6,000 nodes"),
    ],
)
def test_the_simulator_refuses_a_vast_study_before_making_it(files_of, tmp_path, settings, words):
    files = [files_of("connectome").folder / name for name in ("study.toml", "cohort.toml")]
    options = [word for setting in settings for word in ("--set", setting)]
    with Largest() as largest:
        status, output = command("sim", "run", *files, "--out", tmp_path, *options)
    assert status == 2 and words in output and "the limit is" in output, output
    assert largest.values < 5_000_000


def test_every_member_of_an_ensemble_counts_and_no_discarded_trial_does(files_of, monkeypatch):
    monkeypatch.setattr(limits, "MOST_VALUES", 400_000)
    one = "model={kind='gat', hidden=256}"
    files_of("connectome").study(one, "explanation.method=attention")
    with pytest.raises(InputError, match="the limit is 400,000"):
        files_of("connectome").study(one, "uncertainty.ensemble=2")


def test_a_small_model_file_cannot_ask_for_a_vast_network(files_of, tmp_path):
    study = files_of("connectome").study("graph={kind='connectome', regions=12}", *VAST[1:])
    terms = study.model_dump_json().replace('"regions":12', '"regions":2000')
    about = {"format": FORMAT, "study": terms, "public": json.dumps([])}
    save_file({}, tmp_path / "model", about)
    with pytest.raises(InputError, match="the limit is 60,000,000"):
        load_model(tmp_path / "model")
