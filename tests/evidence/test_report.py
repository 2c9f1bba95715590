"""The report, as text and in a real browser."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from gnnmed.report.study import write_report
from gnnmed.storage.model_file import guarantee

HOSTILE = '<img src=x onerror="alert(1)">$x$\x07' + "W" * 80
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def deployed(finished, out, *, name=None, **changes):
    """The report that a coordinator would get from the same releases."""
    study, released = finished[0].study, finished[0].folds[0].outcome.released
    released, sites = json.dumps(released | changes), ["site1", "site2", "site3"]
    if name:
        released = released.replace('"site1"', json.dumps(name))
        study, sites[0] = study.model_copy(update={"name": name}), name
    results = write_report(out, study, json.loads(released), guarantee(study), sites=sites)
    return results, (out / "report.html").read_text()


def test_a_deployed_report_has_the_released_figures_and_no_others(finished, tmp_path):
    results, page = deployed(finished, tmp_path)
    simulated = json.loads((finished[1] / "results.json").read_text())
    for key in ("released", "released_by_site", "released_by_subgroup", "biomarkers"):
        assert results[key] == simulated[key]
    assert f"{results['released']['auc']:.3f}" in page
    assert "Exact" not in page
    assert not {"metrics", "patients", "by_site"} & set(results)
    for group in ("by_site", "by_subgroup"):
        for name, row in results[f"released_{group}"].items():
            low, high = row["accuracy"]["interval"]
            assert low <= simulated[group][name]["accuracy"] <= high


def test_accuracy_rises_as_cases_are_referred(finished):
    results = json.loads((finished[1] / "results.json").read_text())
    for curve in (results["referral"], results["released_referral"]):
        assert curve[5]["accuracy"] > curve[0]["accuracy"] + 0.03
    assert results["kept"]["accuracy"] > results["metrics"]["accuracy"]


def test_swamped_and_lost_figures_are_said_to_be(finished, tmp_path):
    tallies = finished[0].folds[0].outcome.released["tallies"]
    loud = {q: {k: t | {"noise": 500} for k, t in each.items()} for q, each in tallies.items()}
    deployed(finished, tmp_path)
    assert (tmp_path / "figures/roc.svg").exists()
    results, page = deployed(finished, tmp_path, tallies=loud)
    assert set(results["released"].values()) == {None}
    assert "cannot say how well the model works" in page
    assert "swamped by noise for every site" in page
    assert not (tmp_path / "figures/roc.svg").exists()

    _, page = deployed(finished, tmp_path, tallies={}, support={}, lost_rounds=["Round 9 is lost."])
    assert "its results are unknown" in page
    assert "Round 9 is lost." in page


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Install Chromium to test the report in a browser.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def opened(browser, path, width):
    """The page, and whatever it fetched, logged or put in a dialog."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on(
        "request", lambda request: request.url.startswith("file:") or events.append(request.url)
    )
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    return page, events


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_fits_and_is_whole(browser, finished, width):
    page, events = opened(browser, finished[1] / "report.html", width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    pictures = page.evaluate("[...document.images].map(i => [i.naturalWidth, i.width])")
    assert len(pictures) == len(list((finished[1] / "figures").iterdir())) >= 12
    assert all(natural > 0 and shown > 250 for natural, shown in pictures)
    for link in page.locator("nav a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    auc = json.loads((finished[1] / "results.json").read_text())["metrics"]["auc"]
    assert f"{auc:.3f}" in page.locator("#metrics tbody tr").first.inner_text()
    with page.expect_download() as download:
        page.locator("#figure-brain a").click()
    assert download.value.path().read_text() == (finished[1] / "figures/brain.svg").read_text()
    assert events == []


def test_users_text_stays_text_in_the_page_and_its_figures(browser, finished, tmp_path):
    deployed(finished, tmp_path, name=HOSTILE)
    page, events = opened(browser, tmp_path / "report.html", 360)
    assert page.locator("h1").text_content() == HOSTILE
    assert page.locator('img[src="x"]').count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert events == []
    texts = ElementTree.parse(tmp_path / "figures/sites.svg").getroot().itertext()
    assert any(text.startswith("<img src=x") for text in texts)
