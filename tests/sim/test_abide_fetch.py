"""The example's download script, against a local mirror with three of the published files."""

import functools
import http.server
import runpy
import shutil
import threading

from gnnmed_sim.rehearsal import Rehearsal
from support import ROOT, real_data


def test_what_is_fetched_fits_the_example(tmp_path):
    data, example, mirror = real_data("abide"), ROOT / "examples/abide", tmp_path / "mirror"
    script = runpy.run_path(example / "fetch.py")
    shutil.copytree(data / "as_published", mirror / "Outputs/cpac/filt_noglobal/rois_cc200")
    (mirror / "Resources").mkdir()
    shutil.copy(data / "atlas/CC200.nii.gz", mirror / "Resources/cc200_roi_atlas.nii.gz")
    names = [path.name.removesuffix("_rois_cc200.1D") for path in (data / "as_published").iterdir()]
    header, *rows = (data / script["TABLE"]).read_text().splitlines(keepends=True)
    kept = [row for row in rows if any(name in row for name in names)]
    excluded = next(row for row in rows if "UM_1_0050286" in row)
    table = "".join([header, *kept, excluded.replace("UM_1_0050286", "no_filename")])
    (mirror / script["TABLE"]).write_text(table)

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=mirror)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            script["fetch"](tmp_path / "abide", f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()
    with Rehearsal(example / "study.toml", example / "cohort.toml", data=tmp_path / "abide") as run:
        assert len(run.built(run.study()).patients) == 3
