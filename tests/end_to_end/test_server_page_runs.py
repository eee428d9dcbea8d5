"""The server's page, in a real browser."""

import io
import re
import shutil

import numpy as np
import pytest
import random_models
from helpers import AWKWARD, cli, noise, save, wait_until
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from servers import encoded, serving

# Holds each request back until the test calls `release[n]()`, as a slow network would.
HOLD_REQUESTS = """
window.release = [];
const realFetch = fetch;
window.fetch = (url, options) => new Promise((resolve, reject) => {
  if (arguments[0]) options.signal.onabort = reject;
  release.push(() => realFetch(url, {...options, signal: null}).then(resolve));
});"""


@pytest.fixture(scope="module")
def server(awkward):
    with serving(awkward.path) as started:
        yield started


@pytest.fixture
def page(server, chromium):
    chromium.open(f"http://127.0.0.1:{server.port}/", 390)
    return chromium


def choose(page, path, content=None):
    path.write_bytes(content or encoded(noise(0)))
    page.select("#file")[0].send_keys(str(path))


def state(page):
    return page.select("#state")[0].text


def wait_for(page, text):
    wait_until(lambda: text in state(page), 60)


def test_it_names_the_model_and_saves_mask_and_overlay_by_keyboard(page, server, awkward, tmp_path):
    text, miou = page.page_text(), awkward.results()["rounds"][1]["metrics"]["test"]["miou"]
    assert page.select("h1")[0].text == awkward.path.name
    assert "round second" in text and f"{100 * miou:.1f} out of 100 in mIoU, on the test" in text
    assert all(name in text for name in AWKWARD)

    # Browsers cannot show a TIFF themselves.
    choose(page, tmp_path / "a.tif", encoded(noise(0), "TIFF"))
    wait_until(lambda: page.select("#photo")[0].get_property("naturalWidth") == 32, 60)
    mask = np.asarray(Image.open(io.BytesIO(server.ok(":mask", encoded(noise(0))))))
    shares = [f"{np.mean(mask == class_id):.1%}" for class_id in range(7)]
    assert [field.text for field in page.select(".share")] == shares
    assert page.page_width() <= 390

    downloads = {"behavior": "allow", "downloadPath": str(tmp_path)}
    page.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    page.execute_script("document.getElementById('file').focus()")
    keys = Keys.TAB, Keys.END, Keys.TAB, Keys.ENTER, Keys.TAB, Keys.ENTER
    ActionChains(page).send_keys(*keys).perform()
    assert page.select("#overlay")[0].value_of_css_property("opacity") == "1"
    saved = tmp_path / "a_mask.png", tmp_path / "a_overlay.png"
    wait_until(lambda: all(path.exists() and path.stat().st_size for path in saved), 60)
    np.testing.assert_array_equal(Image.open(saved[0]), mask)
    np.testing.assert_array_equal(*(Image.open(path).convert("RGB") for path in saved))


def test_the_same_photo_is_sent_again_and_the_newest_request_wins(page, tmp_path):
    page.execute_script(HOLD_REQUESTS)
    choose(page, tmp_path / "bad.png", b"junk")
    choose(page, tmp_path / "good.png")
    page.execute_script("return release[1]()")
    wait_for(page, "good.png")
    page.execute_script("return release[0]()")
    page.execute_async_script("setTimeout(arguments[0], 300)")
    assert state(page).startswith("good.png") and page.select("#overlay")[0].is_displayed()
    assert "400" in "".join(page.problems())
    choose(page, tmp_path / "good.png")
    assert page.execute_script("return release.length") == 3


def test_a_stalled_or_stopped_server_gets_a_plain_message(awkward, chromium, tmp_path):
    with serving(awkward.path) as server:
        chromium.open(f"http://127.0.0.1:{server.port}/")
    choose(chromium, tmp_path / "a.png")
    wait_for(chromium, 'cannot be reached. Start "naive-student serve" again')
    assert chromium.select("#state.failed")

    chromium.execute_script(HOLD_REQUESTS, True)
    chromium.execute_script("const real = setTimeout; setTimeout = (f, ms) => real(f, ms / 1000)")
    choose(chromium, tmp_path / "b.png")
    wait_for(chromium, "b.png: The server has not answered in 120 seconds")


def test_an_answer_brings_its_own_version_and_skipped_ones_are_named(once, chromium, tmp_path):
    versions = tmp_path / "models"
    shutil.copytree(random_models.get(once), versions / "1")
    cut, zeroed = (shutil.copytree(versions / "1", versions / n) / "saved_model.pb" for n in "56")
    graph = cut.read_bytes()
    cut.write_bytes(graph[:999])
    zeroed.write_bytes(graph[:2000] + bytes(64) + graph[2064:])
    (versions / "7").mkdir()
    with serving(versions) as server:
        chromium.open(f"http://127.0.0.1:{server.port}/", 390)
        assert "This is version 1." in chromium.page_text()
        for shown in (chromium.page_text(), server.said):
            assert re.findall(r"Version (\d) is skipped", shown) == ["7", "6", "5"]
        choose(chromium, tmp_path / "a.png")
        wait_for(chromium, " ms")
        assert chromium.select("#save-mask")[0].is_displayed()

        other = random_models.get(once, "classification", names=("cat", "dog", "<b>hen"))
        shutil.copytree(other, versions / "4")
        wait_until(lambda: server.ok("")["model_version_status"][0]["version"] == "4")
        choose(chromium, tmp_path / "b.png")
        wait_for(chromium, "b.png")
        shown = chromium.page_text()
        assert "This is version 4." in shown and "<b>hen" in shown and "ground" not in shown
        assert not chromium.select("#save-mask")[0].is_displayed()
        assert chromium.page_width() <= 390
    cli(
        "predict", f"--model={zeroed}", f"--input={tmp_path}/a.png", f"--output_dir={tmp_path}/out"
    ).refused("is damaged")


def test_what_cannot_be_shown_gets_its_cause_and_the_next_step(page, tmp_path):
    def drop(*paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            page.execute_cdp_cmd(
                "Input.dispatchDragEvent", {"type": kind, "x": 9, "y": 9, "data": data}
            )

    drop(*(save(tmp_path / f"photos/{number}.png", noise(number)) for number in (0, 1)))
    wait_for(page, 'That is 2 files. Drop one photo at a time, or use "naive-student predict"')
    drop(tmp_path / "photos")
    wait_for(page, "That is a folder")
    choose(page, tmp_path / "large.tif", bytes(36 << 20))
    wait_for(page, "It has 36 MB, and the limit is 32 MB. Save it as a JPEG")
    choose(page, tmp_path / "deep.tif", encoded(noise(0)[..., 0].astype(np.uint16) * 16, "TIFF"))
    wait_for(page, "deep.tif")
    assert page.select("#warnings")[0].text.startswith("The image ")
    choose(page, tmp_path / "strip.png", encoded(np.zeros((8, 70000, 3), np.uint8)))
    wait_for(page, "A side of 70,000 pixels is more than the 65,500")
    assert "400" in "".join(page.problems())
