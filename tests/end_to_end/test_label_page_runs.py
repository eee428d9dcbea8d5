"""The label page in a real browser, on a real `label` command."""

import json
import shlex

import numpy as np
import pytest
from helpers import AWKWARD, cli, params, random_dinov2_folder, read_json, save, wait_until
from painting import Page, Server
from selenium.webdriver import Keys

from naive_student.input_fns.media import encoding

RED, GREEN = (200, 40, 40), (40, 160, 60)
FIRST = "clip_00000000ms"


def scene(number, size=(96, 128)):
    """A red box on green, at another place in each."""
    pixels = np.full((*size, 3), GREEN, np.uint8) + np.uint8(4 * number)
    pixels[20:60, 10 + 12 * number : 50 + 12 * number] = RED
    return pixels


@pytest.fixture
def words(once, tmp_path):
    with encoding.writing(tmp_path / "footage/clip.mp4", (96, 128), 1) as add_frame:
        for number in range(6):
            add_frame(scene(number))
    weights = once("small_dino", random_dinov2_folder)
    bindings = f"DINOv2.weights = '{weights}'", "experiment.step_scale = 0.1", "runtime.threads = 1"
    return [f"--input={tmp_path}/footage", *params(*bindings)]


@pytest.fixture
def server(tmp_path, words):
    with Server(tmp_path / "labels", *words) as running:
        yield running


def paint_both(page):
    page.add_class("box")
    page.drag((20, 30), (40, 50))
    page.press("1")
    page.drag((70, 10), (110, 80), (10, 80))
    page.saved()


def test_painting_undoing_and_classes_reach_the_disk_and_outlast_a_reload(server, chromium):
    page = Page(chromium, server.url)
    page.wait_for_text("hint", "Start here")
    paint_both(page)
    mask = server.mask(FIRST)
    assert (mask[40, 30], mask[80, 60], mask[5, 5]) == (1, 0, 255)
    assert set(np.unique(mask)) == {0, 1, 255}
    wait_until(lambda: (page.guess_at(44, 26), page.guess_at(100, 30)) == (1, 0))

    page.press("e")
    page.drag((30, 40))
    page.saved()
    assert server.mask(FIRST)[40, 30] == 255
    page = Page(chromium, server.url)
    assert (page.label_at(30, 40), page.label_at(60, 80)) == (255, 0)
    page.press("z", "z")
    wait_until(lambda: page.label_at(60, 80) == 255)
    page.press("y")
    wait_until(lambda: np.array_equal(server.mask(FIRST), mask))

    page.press("2", "p")
    for corner in ((100, 2), (120, 2), (120, 12)):
        page.drag(corner)
    page.press(Keys.ENTER)
    page.saved()
    assert (server.mask(FIRST)[4, 117], server.mask(FIRST)[10, 102]) == (1, 255)

    page.click("#classes .rename", 1)
    chromium.switch_to.active_element.send_keys(f"{AWKWARD[0]}\n")
    page.wait_for_text("classes", AWKWARD[0])
    page.add_class(AWKWARD[1])
    page.click("#classes .delete", 1)
    page.wait_for_text("notice", "Deleted")
    checked = json.loads(cli("check", f"--data_dir={server.folder}", "--json").ok())
    assert checked["classes"] == ["background", AWKWARD[1]]
    assert checked["splits"]["train"]["pixels"][AWKWARD[1]] == 0
    page.click("#notice-action")
    page.wait_for_text("classes", AWKWARD[0])
    checked = json.loads(cli("check", f"--data_dir={server.folder}", "--json").ok())
    assert checked["splits"]["train"]["pixels"][AWKWARD[0]] == np.sum(server.mask(FIRST) == 1)


@pytest.mark.slow
def test_strokes_outlast_a_killed_server_and_a_closed_tab(server, chromium):
    page = Page(chromium, server.url)
    paint_both(page)
    server.kill()
    page.drag((5, 5), (25, 5))
    page.drag((5, 15), (25, 15))
    page.press("z")
    page.wait_for_text("trouble", "The server has gone")
    assert (page.label_at(15, 5), page.label_at(15, 15), server.mask(FIRST)[5, 15]) == (0, 255, 255)
    server.start()
    page.saved()
    assert list(server.mask(FIRST)[[5, 15, 80], 15]) == [0, 255, 0]

    server.kill()
    page.drag((100, 90), (120, 90))
    chromium.get("data:,")
    server.start()
    Page(chromium, server.url).saved()
    assert server.mask(FIRST)[90, 110] == 0


@pytest.mark.slow
def test_two_tabs_see_each_others_strokes_and_undo_only_their_own(server, chromium):
    page, first = Page(chromium, server.url), chromium.current_window_handle
    paint_both(page)
    chromium.switch_to.new_window("tab")
    Page(chromium, server.url).press("2")
    page.drag((60, 70), (60, 90))
    page.saved()
    chromium.switch_to.window(first)
    wait_until(lambda: page.label_at(60, 80) == 1)
    page.press("z")
    wait_until(lambda: server.mask(FIRST)[80, 30] == 255)
    assert server.mask(FIRST)[80, 60] == server.mask(FIRST)[40, 30] == 1


@pytest.mark.slow
def test_a_hairline_in_a_large_photo_by_pen_and_strokes_by_touch(words, tmp_path, chromium):
    photo = save(tmp_path / "photo.jpg", scene(0, (3000, 4000)))
    with Server(tmp_path / "labels", f"--input={photo}", *words[1:]) as server:
        page = Page(chromium, server.url, 820)
        page.touch([(500, 500)], [(900, 500)])
        zoom = page.value("easel.view.zoom")
        page.touch([(1800, 1500)], [(1800, 1500), (2200, 1500)], [(1000, 1500), (3000, 1500)])
        assert page.value("easel.view.zoom") > 3 * zoom
        page.add_class("crack")
        page.press(*"[" * 6, *"+" * 4)
        x, y = page.value("easel.inPicture({clientX: 400, clientY: 300}).map(Math.round)")
        page.drag((x, y), (x + 60, y), pointer="pen")
        page.saved()
        mask = server.mask("photo")
        assert np.argwhere(mask == 1).tolist() == [[y, x + step] for step in range(61)]
        assert mask[500, 700] == 0 and mask[1500, 1800] == 255 and page.browser.page_width() == 820
        page.wait_for("Boolean(easel.guess)")


@pytest.mark.slow
def test_from_strokes_to_a_trained_model_whose_guesses_come_back(server, chromium, tmp_path):
    page = Page(chromium, server.url)
    paint_both(page)
    for count in (2, 3, 4):
        page.press("n")
        page.wait_for("Boolean(easel.guess) && easel.maps[0].every((id) => id === 255)")
        page.press("1")
        page.drag((5, 75), (120, 75))
        page.press("r" if count == 2 else "a")
        if count == 2:
            page.drag((5, 5))
        page.saved()
        page.wait_for(f"document.querySelectorAll('#painted button').length === {count}")
    page.wait_for_text("accuracy-text", "the first guess matched")
    name = page.value("decodeURIComponent(location.hash.slice(1))")
    labels, accepted = server.mask(name), server.mask(name, "accepted")
    assert labels.max() == 1 and (accepted[75, 60], accepted[5, 5]) == (255, 0)

    page.click("#train")
    page.wait_for("!document.getElementById('running').hidden")
    page.click("#cancel")
    page.wait_for_text("training-text", "cancelled")
    page.click("summary")
    command = shlex.split(page.text("command"))
    page.click("#train")
    page.wait_for_text("training-text", "Training is done")
    page.wait_for_text("source", "quick, corrected by your strokes")
    assert page.value("!document.getElementById('report').hidden")
    assert "already done" in cli(*command[1:]).ok()
    run = next(tmp_path.glob("runs/*/results.json")).parent
    drawn = sum(sum(record["drawn_pixels"]) for record in read_json(run / "data.json")["train"])
    scored = np.sum(read_json(run / "rounds/quick/details/details.json")["val"]["confusion"])
    assert 0 < scored <= drawn < labels.size
    chromium.open(f"{server.url}report")
    assert "The best model is quick" in chromium.page_text()
