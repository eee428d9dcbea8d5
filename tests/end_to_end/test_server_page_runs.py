"""The server's page, in a real browser."""

import io

import numpy as np
import pytest
from helpers import AWKWARD, noise, wait_until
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
    assert "ERR_CONNECTION" in "".join(chromium.problems())

    chromium.execute_script(HOLD_REQUESTS, True)
    chromium.execute_script("const real = setTimeout; setTimeout = (f, ms) => real(f, ms / 1000)")
    choose(chromium, tmp_path / "b.png")
    wait_for(chromium, "b.png: The server has not answered in 120 seconds")
