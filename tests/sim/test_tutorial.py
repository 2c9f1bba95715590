import re

from support import ROOT


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    exec("\n".join(blocks), {})
    assert (tmp_path / "run/report.html").exists()
    assert (tmp_path / "sweep/epsilon.svg").exists()
