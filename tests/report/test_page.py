import html
import json
import os
import re
import shutil
import subprocess

import pytest
from helpers import normal_mean, run, t_interval

from simstudy import Estimate
from simstudy.report.attention import findings

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "<script>document.title='run'</script>"
DRIVER = """<script>
addEventListener("load", () => {
  const visible = () => [...document.querySelectorAll("#measures tbody tr")].filter(row => row.offsetParent);
  const column = k => visible().map(row => row.cells[k].textContent);
  const set = (control, key, value) => { control[key] = value; control.dispatchEvent(new Event("change")); };
  const seen = {title: document.title, images: [...document.images].map(image => image.naturalWidth)};
  seen.requests = performance.getEntriesByType("resource").length;
  const heading = document.querySelector("#measures th button");
  heading.click(); seen.ascending = column(0);
  heading.click(); seen.descending = column(0);
  set(document.getElementById("only-flagged"), "checked", true); seen.flagged = [...new Set(column(1))].sort();
  set(document.getElementById("search"), "value", "BIASED"); seen.searched = column(1);
  set(document.querySelector("select"), "value", "100"); seen.chosen = column(0);
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


@pytest.fixture(scope="module")
def results():
    def overconfident(data):
        fit = t_interval(data)["mean"]
        return Estimate(fit.value, se=fit.se / 2)

    def fragile(data):
        if data["y"][0] > 2:
            raise ValueError(HOSTILE)
        return 1e6 if data["y"][0] < -2.5 else data["y"][1]

    estimators = {
        HOSTILE: t_interval,
        "biased": lambda data: data["y"].mean() + 0.2,
        "overconfident": overconfident,
        "fragile": fragile,
    }
    return run(normal_mean, estimators, grid={"n": [20, 100, 9]}, replications=400)


def test_findings_name_each_fault_and_spare_the_sound_estimator(results):
    assert {(finding.topic, finding.who) for finding in findings(results.summary(), 0.95)} == {
        ("Bias", "biased"),
        ("Size", "overconfident"),
        ("Coverage", "overconfident"),
        ("Model SE", "overconfident"),
        ("Failed fits", "fragile"),
        ("Outliers", "fragile"),
        ("Too few replications", ""),
    }


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_works_offline_in_a_browser(results, tmp_path):
    page = results.report(tmp_path / "report.html")
    text = page.read_text(encoding="utf-8")
    assert text.index("Needs attention</h2>") < text.index("Design</h2>")
    assert "simstudy.replay(results" in text
    assert not re.search(r"https?://", text)
    page.write_text(text.replace("</body>", DRIVER + "</body>"), encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run"
    flags += " --disable-background-networking --disable-component-update --disable-sync"
    sandbox = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        CHROMIUM,
        *flags.split(),
        *sandbox,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["title"], seen["requests"]) == ("normal_mean: simulation report", 0)
    assert len(seen["images"]) == 5 and min(seen["images"]) > 500
    assert seen["ascending"] == seen["descending"][::-1] == ["9"] * 4 + ["20"] * 4 + ["100"] * 4
    assert seen["flagged"] == ["biased", "fragile", "overconfident"]
    assert (seen["searched"], seen["chosen"]) == (["biased"] * 3, ["100"])


def test_the_command_writes_the_report_beside_the_results(cli, here):
    run(
        "principal",
        grid={"n": [12]},
        parameters={"bimodal": False, "odds_ratio": 0.5, "nace": 0},
        replications=60,
        output="out",
    )
    cli("report", "out")
    text = (here / "out/report.html").read_text(encoding="utf-8")
    assert all(
        words in text
        for words in (
            "simstudy replay out replication=",
            "simstudy run out/study.yaml",
            "numba",
            "Milliseconds a fit",
        )
    )
