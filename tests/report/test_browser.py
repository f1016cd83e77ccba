import json
import shutil

import pytest

from raycal.records import StudyResult
from raycal.report.study_page import study_page
from tests.report.browser import started
from tests.report.studies import ODD

LAPTOP, PHONE = 1280, 360


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    chromedriver = shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("chromium and chromedriver are not both on PATH")
    with started(chromedriver, chromium) as browser:
        yield browser


@pytest.fixture
def crowd(prediction, tmp_path):
    """A page of 2,000 candidates, most of them on the shortlist."""
    result = json.loads((prediction / "result.json").read_bytes())
    rows = [row for row in result["candidates"] for _ in range(84)][:2000]
    result["candidates"] = [
        row
        | {
            "rank": i + 1,
            "shortlisted": i < 1500,
            "params": row["params"] | {"lr": min(3, row["params"]["lr"] * (1 + i / 4e3))},
        }
        for i, row in enumerate(rows)
    ]
    result["shortlist"] = [row["params"] for row in result["candidates"][:1500]]
    (tmp_path / "report.html").write_text(study_page("crowd", StudyResult(**result), None, None), "utf-8")
    return tmp_path


def test_the_browser_notices_errors_and_requests(browser, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="absent.png"><script>console.error("oops")</script>')
    console, requests = browser.open(tmp_path / "bad.html")
    assert "oops" in " ".join(console) and requests == [(tmp_path / "absent.png").as_uri()]


@pytest.mark.parametrize("study", ["control", "prediction", "population", "crowd"])
def test_a_report_works_offline_and_fits_a_laptop_and_a_phone(browser, request, study):
    browser.resize(LAPTOP)
    assert browser.open(request.getfixturevalue(study) / "report.html") == ([], [])
    assert browser.value("document.querySelector('#shortlist').offsetTop") < 800
    for width in (LAPTOP, PHONE):
        browser.resize(width)
        assert browser.value("document.documentElement.scrollWidth") <= width
        assert browser.value("document.documentElement.scrollHeight") < 12_000
        figures = browser.value("[...document.querySelectorAll('svg')].map(svg => svg.clientWidth)")
        assert len(figures) >= 4 and min(figures) >= 300


def test_names_and_values_stay_text(browser, prediction):
    browser.open(prediction / "report.html")
    assert browser.value("document.querySelector('h1').textContent") == "Study <i>out"
    assert browser.value("document.scripts.length") == 0

    def texts(selector):
        return browser.value(f"[...document.querySelectorAll('{selector}')].map(node => node.textContent)")

    assert texts("figcaption").count(ODD) == 3  # its sensitivity, coverage and rollouts
    assert ODD in texts("th") and ODD in texts("dt")
    assert "</td><script>alert(1)</script>" in texts("td") and "$\\frac{$" in texts("svg text")
    assert not [text for text in texts("b") if text.startswith("$x$")]
