"""A headless Chromium for the tests of pages, driven by Selenium."""

import json
import os
import shutil

from selenium import webdriver
from selenium.webdriver.common.by import By

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
CHROMEDRIVER = shutil.which("chromedriver")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]


def _is_refused(entry):
    """A page may still ask a server that its test has stopped."""
    return entry["source"] == "network" and "net::ERR_" in entry["message"]


class Browser(webdriver.Chrome):
    """One tab in a new, empty profile. An alert on the page makes the next call raise."""

    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM
        for flag in FLAGS:
            options.add_argument(flag)
        if os.geteuid() == 0:  # Chromium's sandbox does not start as root.
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        options.ignore_local_proxy_environment_variables()  # The driver is on this machine.
        # Given the driver's path, Selenium does not try to download one.
        super().__init__(options=options, service=webdriver.ChromeService(CHROMEDRIVER))
        self._allowed_urls = ("data:", "blob:")

    def open(self, url, width=1280):
        """Loads a page in a viewport of `width` pixels, which may be narrower than a window."""
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self._allowed_urls += (url,)
        self.get(url)

    def select(self, css_selector):
        return self.find_elements(By.CSS_SELECTOR, css_selector)

    def page_text(self):
        return self.execute_script("return document.body.innerText")

    def page_width(self):
        return self.execute_script("return document.documentElement.scrollWidth")

    def cut_texts(self):
        """Returns the texts of cells and charts that reach past their box, or past the page."""
        return self.execute_script(
            """return [...document.querySelectorAll("td, th, svg text")].filter((element) => {
              const own = element.getBoundingClientRect();
              const box = element.closest("svg, .scroll").getBoundingClientRect();
              const right = Math.min(box.right, innerWidth);
              return own.width && (own.left < box.left - 1 || own.right > right + 1);
            }).map((element) => element.textContent)"""
        )

    def read_whole(self, page):
        """Returns a file's text, once it has proved to fit a phone, a tablet and a desktop."""
        for width in (390, 820, 1280):
            self.open(page.as_uri(), width)
            assert (self.cut_texts(), self.page_width() <= width) == ([], True), width
        return self.page_text()

    def problems(self):
        """Returns new console messages, script errors, and requests outside the opened URLs."""
        self.execute_script("")  # Raises if an alert is open.
        events = [json.loads(entry["message"])["message"] for entry in self.get_log("performance")]
        requested_urls = [
            event["params"]["request"]["url"]
            for event in events
            if event["method"] == "Network.requestWillBeSent"
        ]
        return [
            *(entry["message"] for entry in self.get_log("browser") if not _is_refused(entry)),
            *(url for url in requested_urls if not url.startswith(self._allowed_urls)),
        ]
