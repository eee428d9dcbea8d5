"""The `chromium` fixture notices the faults that the tests of pages rely on it for."""

import pytest
from helpers import noise, save
from selenium.common.exceptions import UnexpectedAlertPresentException


def test_logs_errors_other_files_and_alerts_are_noticed(chromium, tmp_path):
    image, page = save(tmp_path / "beside.png", noise(0)), tmp_path / "page.html"
    page.write_text('<img src="beside.png"><script>console.log("logged"); missing()</script>')
    chromium.open(page.as_uri())
    problems = "\n".join(chromium.problems())
    for expected in ("logged", "missing is not defined", image.as_uri()):
        assert expected in problems
    page.write_text("<script>alert(1)</script>")
    with pytest.raises(UnexpectedAlertPresentException):
        chromium.open(page.as_uri())
        chromium.problems()
