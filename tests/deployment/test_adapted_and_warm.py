import json

from gnnmed.storage.model_file import load_model
from gnnmed_sim.processes import COORDINATOR


def test_a_harmonised_model_is_trained_and_then_trained_on_over_the_link(run, tmp_path):
    def finished(study, out, *settings):
        options = [w for s in ("training.steps=2", *settings) for w in ("--set", s)]
        run.approve(digest := run.submit(study, *options))
        run.finish(digest)
        run.do(COORDINATOR, "report", digest, "--out", tmp_path / out)
        return load_model(tmp_path / out / "model.safetensors")

    run.start(*run.sites)
    first = finished(run.study, "first", "adaptation.features=combat")
    assert set(first.network.site.known) == set(run.sites)

    warm = tmp_path / "warm.toml"
    warm.write_text('name = "warm"\nstart.model = "first/model.safetensors"\nprivacy.epsilon = 1')
    second = finished(warm, "second")
    assert second.guarantee["earlier"] == first.guarantee and second.guarantee["epsilon"] == 1
    assert json.loads((tmp_path / "second/results.json").read_text())["sites"] == 3
