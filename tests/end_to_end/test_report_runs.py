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
from helpers import AWKWARD, cli, read_json
from own_runs import OwnRun

from naive_student.base import files
from naive_student.experiments.report import charts, templates


def text_of(path):
    page = re.sub(r"<style>.*</style>", "", path.read_text(encoding="utf-8"), flags=re.S)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


@pytest.fixture
def copy(awkward, tmp_path):
    return shutil.copytree(awkward.path, tmp_path / "copy")


def test_the_report_gives_the_runs_own_figures(awkward):
    text, (first, second) = text_of(awkward.path / "report.html"), awkward.results()["rounds"]
    old, new = (100 * row["metrics"]["test"]["miou"] for row in (first, second))
    assert (
        f"The {'best' if new >= old else 'exported'} model is second, with {new:.1f} test mIoU"
        in text
    )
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


def test_on_a_phone_no_number_is_cut_and_charts_can_be_read(awkward, chromium):
    chromium.read_whole(awkward.path / "report.html")
    chromium.open((awkward.path / "report.html").as_uri(), 390)
    assert chromium.select("td")[0].get_attribute("data-title") == "val mIoU"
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


def test_it_says_when_there_is_a_loss_and_when_the_score_also_chose(copy):
    results = read_json(copy / "results.json")
    results["rounds"][1]["metrics"]["val"]["miou"] = 0.0
    for row in results["rounds"]:
        del row["metrics"]["test"]
    files.write_text(copy / "results.json", json.dumps(results))
    shutil.rmtree(copy / "rounds/first/details")
    cli("report", f"--run_dir={copy}").ok()
    text = text_of(copy / "report.html")
    assert "worse than first (-" in text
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
    assert " its control (" in text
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


def edit_results(run, change):
    results = read_json(run / "results.json")
    change(results)
    files.write_text(run / "results.json", json.dumps(results))


def compared(chromium, *runs):
    cli("report", *(f"--run_dir={run}" for run in runs)).ok()
    return chromium.read_whole(runs[0] / "comparison.html")


def test_a_control_that_wins_is_named_with_its_command(copy, chromium):
    def make_control(results):
        first, second = results["rounds"]
        second["control_of"], results["exported_round"] = "first", "first"
        first["metrics"]["test"]["miou"], second["metrics"]["test"]["miou"] = 0.308, 0.449

    edit_results(copy, make_control)
    cli("report", f"--run_dir={copy}").ok()
    shown = chromium.read_whole(copy / "report.html")
    assert "The exported model is first, with 30.8" in shown and "The best model" not in shown
    assert "worse than its control (-14.1 points" in shown
    assert "predict --model=. --round=second" in shown


@pytest.mark.slow
def test_the_terminals_warnings_are_in_the_report_and_outlast_a_resume(run, chromium):
    brief = "Round.steps = 1", "optimizer.mixed_precision = True"
    warnings = re.findall("^Warning: .*", run.train(*brief).ok(), re.M)
    assert len(warnings) > 1 and any(text.startswith("Warning: first:") for text in warnings)
    run.train(*brief).ok()
    shown = chromium.read_whole(run.path / "report.html")
    assert [text for text in warnings if " ".join(text.split()) not in shown] == []


def test_a_run_that_is_still_training_says_so(copy, chromium):
    edit_results(copy, lambda old: old.update(exported_round="first", rounds=old["rounds"][:1]))
    cli("report", f"--run_dir={copy}").ok()
    shown = chromium.read_whole(copy / "report.html")
    assert "The best model so far is first" in shown and "Still to come: second." in shown


@pytest.mark.parametrize("part", ["val", "test"])
def test_runs_that_were_scored_on_other_images_share_nothing(part, awkward, copy, chromium):
    data = read_json(copy / "data.json")
    data[part][0]["digest"] = "another"
    files.write_text(copy / "data.json", json.dumps(data))
    shown = compared(chromium, copy, awkward.path)
    assert "No run is the best of all" in shown and str(awkward.data_dir) in shown
    assert "The best on validation" not in shown and "over seeds and folds" not in shown
    assert [len(one.find_elements("css selector", "li")) for one in chromium.select(".legend")] == [
        1
    ] * 4


@pytest.mark.slow
def test_other_training_data_is_ranked_and_not_averaged(awkward, copy, chromium):
    assert "over seeds and folds" in compared(chromium, copy, awkward.path)
    data = read_json(copy / "data.json")
    files.write_text(copy / "data.json", json.dumps({**data, "train": data["train"][1:]}))
    shown = compared(chromium, copy, awkward.path)
    assert "The best on validation" in shown and "over seeds and folds" not in shown


@pytest.mark.slow
def test_one_workload_on_two_folders_has_no_winner(tmp_path, chromium):
    for name in "ab":
        files.write_text(tmp_path / f"data_{name}/rows.csv", name)
        words = OwnRun(tmp_path / name, "Round.steps = 2").words()
        cli(*words, f"--data_dir={tmp_path}/data_{name}").ok()
    shown = compared(chromium, tmp_path / "a", tmp_path / "b")
    assert "No run is the best of all" in shown
    assert all(name in shown for name in ("data_a", "data_b", "own_model"))
    assert "also chose the model" in chromium.read_whole(tmp_path / "a/report.html")


@pytest.mark.slow
def test_nine_runs_with_eleven_bindings_and_one_without_a_test_split(awkward, tmp_path, chromium):
    runs = [shutil.copytree(awkward.path, tmp_path / f"run_{number}") for number in range(9)]
    for number, run in enumerate(runs):
        with open(run / "config.gin", "a") as config:
            config.writelines(f"some_function.argument_{key} = {number}\n" for key in range(11))
    edit_results(runs[0], lambda results: [row["metrics"].pop("test") for row in results["rounds"]])
    shown = compared(chromium, *runs)
    assert len(chromium.select(".differences dt")) == 2 + 11
    titles = [chart.get_attribute("aria-label") for chart in chromium.select("svg")]
    assert titles == ["val mIoU against step", "val mIoU against ms an image"]
    assert len({key.get_attribute("class") for key in chromium.select(".legend .key")}) == 9
    assert shown.count("No control ran") == 9


def test_long_ticks_have_room_and_differ(tmp_path, chromium):
    plots = [
        charts.plot([charts.Series("", list(zip(map(abs, values), values)))], "step", "loss")
        for values in [(0, 2.5e11), (-1e-7, 3e-7), (1e6, 1e6 + 3), (0, 100000)]
    ]
    assert all(len({text for _, text in plot.y_ticks}) == len(plot.y_ticks) for plot in plots)
    files.write_text(tmp_path / "a.html", templates.render("timelines.html", videos=[("a", plots)]))
    assert "loss" in chromium.read_whole(tmp_path / "a.html")
