"""The report of a real run, as text and in a browser."""

import html
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import AWKWARD, cli, read_json, wait_until
from selenium.webdriver import Keys

from naive_student.base import files


def text_of(path):
    page = re.sub(r"<style>.*</style>", "", path.read_text(encoding="utf-8"), flags=re.S)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


@pytest.fixture
def copy(awkward, tmp_path):
    return shutil.copytree(awkward.path, tmp_path / "copy")


def test_the_report_gives_the_runs_own_figures(awkward):
    text, (first, second) = text_of(awkward.path / "report.html"), awkward.results()["rounds"]
    old, new = (100 * row["metrics"]["test"]["miou"] for row in (first, second))
    assert f"The best model is second, with {new:.1f} test mIoU" in text
    low, high = map(float, re.search(r"95% interval (\S+) to ([^)]+)", text).groups())
    assert low < new - old < high
    assert f"{abs(new - old):.1f} points" in text
    assert "No control ran" in text
    assert "was not finite at step 7" in text
    assert "also chose the model" not in text
    frames = read_json(awkward.round("second") / "pseudo_labels.json")["frames"].values()
    assert (
        f"mean confidence - {100 * np.mean([frame['confidence'] for frame in frames]):.1f}" in text
    )


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_is_whole_and_names_stay_text(width, awkward, chromium):
    chromium.open((awkward.path / "report.html").as_uri(), width)
    shown = chromium.page_text()
    assert all(name in shown for name in [*AWKWARD, "<img src=x onerror=alert(1)>"])
    assert chromium.select("script, [onerror]") == []
    assert sum(image.get_property("naturalWidth") > 0 for image in chromium.select("img")) == 44
    assert len(chromium.select("line.mark")) == 2
    assert chromium.page_width() <= width


def test_on_a_phone_tables_keep_their_row_names_and_charts_can_be_read(awkward, chromium):
    chromium.open((awkward.path / "report.html").as_uri(), 390)
    table = chromium.select(".scroll")[0]
    table.send_keys(Keys.ARROW_RIGHT * 20)
    wait_until(lambda: table.get_property("scrollLeft") > 100)
    assert chromium.select(".scroll tbody th")[0].rect["x"] == pytest.approx(table.rect["x"], abs=1)
    charts = chromium.execute_script(
        """return [...document.querySelectorAll("svg")].map((chart) =>
        [...chart.querySelectorAll("text")].map((text) => text.getBoundingClientRect().toJSON()))"""
    )
    assert len(charts) > 2
    for boxes in charts:
        assert min(box["height"] for box in boxes) >= 13
        for a, b in itertools.combinations(boxes, 2):
            beside = a["right"] <= b["left"] or b["right"] <= a["left"]
            assert beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_it_explains_its_words_and_its_pictures(awkward, chromium):
    chromium.open((awkward.path / "report.html").as_uri())
    opening = chromium.page_text().partition("\nRounds\n")[0]
    for phrase in ("100 is perfect", "on the labels alone", "promoted if", "What to do next"):
        assert phrase in opening
    with_legend = chromium.select(".pictures:has([alt^=errors]) + .legend")
    assert len(with_legend) == len(chromium.select("[alt^=errors]")) > 0


def test_it_says_when_there_is_no_gain_and_when_the_score_also_chose(copy):
    results = read_json(copy / "results.json")
    results["rounds"][1]["metrics"]["val"]["miou"] = 0.0
    for row in results["rounds"]:
        del row["metrics"]["test"]
    files.write_text(copy / "results.json", json.dumps(results))
    shutil.rmtree(copy / "rounds/first/details")
    cli("report", f"--run_dir={copy}").ok()
    text = text_of(copy / "report.html")
    assert "no gain over first" in text
    assert "no interval" in text
    assert "10 validation images that also chose the model" in text


def test_it_does_not_ask_for_a_control_that_is_planned(copy):
    with open(copy / "config.gin", "a") as config:
        config.write("experiment.controls = True\n")
    cli("report", f"--run_dir={copy}").ok()
    assert "One is planned" in text_of(copy / "report.html")
    assert "control.gin" not in text_of(copy / "report.html")


@pytest.mark.slow
def test_the_command_that_it_gives_adds_a_control(copy, monkeypatch):
    # As after `make demo`: the environment is in the current folder, and not on PATH.
    monkeypatch.chdir(Path(sys.prefix).parent)
    monkeypatch.setenv("PATH", os.defpath)
    cli("report", f"--run_dir={copy}").ok()
    command = re.search("<pre>(.*control.gin)</pre>", (copy / "report.html").read_text())[1]
    subprocess.run(shlex.split(html.unescape(command)), cwd=copy, check=True)
    text = text_of(copy / "report.html")
    assert "over its control (" in text
    assert "No control ran" not in text


def test_several_runs_are_compared_by_the_bindings_that_differ(awkward, copy, tmp_path, chromium):
    config = (copy / "config.gin").read_text()
    (copy / "config.gin").write_text(
        config.replace("Tiny.width = 8", f"Tiny.width = {AWKWARD[0]!r}")
    )
    before = (copy / "report.html").read_bytes()
    cli("report", f"--run_dir={copy}", f"--run_dir={awkward.path}").ok()
    assert (copy / "report.html").read_bytes() == before
    chromium.open((copy / "comparison.html").as_uri())
    shown = chromium.page_text()
    assert "Tiny.width" in shown
    assert AWKWARD[0] in shown
    assert "Tiny.stages" not in shown
    cli("report", f"--run_dir={tmp_path}").refused("neither a run nor a sweep")
