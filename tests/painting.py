"""Starts `label` on a loopback port of its own, and paints on its page in a browser."""

import re

import helpers
import numpy as np
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from naive_student.input_fns.media import images


class Server:
    """A `label` command, which can be killed and started again on its port."""

    def __init__(self, folder, *words, command=helpers.COMMAND):
        self._command = command
        self.folder, self._words, self.port = folder, words, 0

    def start(self):
        flags = f"--output_dir={self.folder}", f"--port={self.port}", *self._words
        self.process = helpers.start("label", *flags, command=self._command)
        line = next((line for line in self.process.stdout if "http://" in line), None)
        assert line, self.process.stderr.read()
        self.url = line.split()[-1]
        self.port = int(re.search(r":(\d+)/", self.url)[1])
        return self

    def kill(self):
        self.process.kill()
        self.process.communicate()

    __enter__ = start

    def __exit__(self, *_):
        self.process.terminate()
        outcome = helpers.finish(self.process)
        assert (outcome.status, outcome.err) == (0, ""), outcome.err

    def mask(self, name, kind="labels"):
        path = self.folder / "train" / kind / f"{name}.png"
        return images.read_labels(path) if path.exists() else np.uint8([[255]])


class Page:
    """The open tab of a `Browser`. Points are (x, y) in the frame's pixels."""

    def __init__(self, browser, url, width=1280):
        self.browser = browser
        browser.open(url, width)
        self.wait_for("Boolean(window.easel?.picture)")

    def value(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def wait_for(self, expression):
        helpers.wait_until(lambda: self.value(expression))

    def text(self, element_id):
        return self.browser.find_element(By.ID, element_id).text

    def wait_for_text(self, element_id, part):
        helpers.wait_until(lambda: part in self.text(element_id))

    def saved(self):
        helpers.wait_until(lambda: self.text("saved") == "Saved")

    def click(self, css_selector, index=0):
        self.browser.select(css_selector)[index].click()

    def press(self, *keys):
        self.value("document.activeElement.blur()")
        ActionChains(self.browser).send_keys(*keys).perform()

    def add_class(self, name):
        count = len(self.browser.select("#classes li"))
        self.browser.select("#new-class")[0].send_keys(f"{name}\n")
        self.wait_for(f"document.querySelectorAll('#classes li').length > {count}")

    def on_screen(self, point):
        view, box = self.value("[easel.view, easel.canvas.getBoundingClientRect()]")
        return {
            axis: box[axis] + view[axis] + (value + 0.5) * view["zoom"]
            for axis, value in zip("xy", point)
        }

    def drag(self, *points, pointer="mouse"):
        kinds = ["mousePressed", *["mouseMoved"] * (len(points) - 1), "mouseReleased"]
        for kind, point in zip(kinds, [*points, points[-1]]):
            event = {"type": kind, "button": "left", "pointerType": pointer, "clickCount": 1}
            self.browser.execute_cdp_cmd(
                "Input.dispatchMouseEvent", {**event, **self.on_screen(point)}
            )

    def touch(self, *moments):
        """Each moment is the points of all fingers."""
        places = [[{**self.on_screen(p), "id": n} for n, p in enumerate(one)] for one in moments]
        kinds = ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"]
        for kind, fingers in zip(kinds, [*places, []]):
            self.browser.execute_cdp_cmd(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers}
            )

    def label_at(self, x, y):
        return self.value(f"easel.maps[0][{y} * easel.width + {x}]")

    def guess_at(self, x, y):
        return self.value(f"easel.guess?.planes[0][easel.guessedAt({x}, {y})]")
