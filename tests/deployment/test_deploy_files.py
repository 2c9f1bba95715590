import csv
import hashlib
import runpy
import zipfile

from support import ROOT


def test_an_offline_bundle_lists_digests_and_licences(tmp_path):
    (tmp_path / "wheels").mkdir()
    abouts = {
        "new": "License-Expression: MIT\nProject-URL: Source, https://example.org/new",
        "old": "License: Long text\nClassifier: License :: OSI Approved :: BSD License",
    }
    for name, about in abouts.items():
        with zipfile.ZipFile(tmp_path / f"wheels/{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n{about}\n")
            wheel.writestr(f"{name}/vendored-2.dist-info/METADATA", "Name: vendored\n")
    runpy.run_path(ROOT / "deploy/offline.py")["describe"](tmp_path)
    with (tmp_path / "licences.csv").open() as table:
        rows = list(csv.reader(table))[1:]
    assert rows == [["new", "1", "MIT", "https://example.org/new"], ["old", "1", "BSD License", ""]]
    digest = hashlib.sha256((tmp_path / "wheels/new-1-py3-none-any.whl").read_bytes()).hexdigest()
    assert f"new==1 --hash=sha256:{digest}\n" in (tmp_path / "requirements.txt").read_text()
