"""The manual is complete, current, and has no dead links."""

import re
import runpy

from helpers import ROOT, cli

import naive_student as ns
from naive_student.experiments.cli import main  # noqa: F401
from naive_student.experiments.planning import (
    gin_parser,  # noqa: F401
)


def test_every_public_name_exists_and_is_listed():
    listed = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    assert [name for name in ns.__all__ if not (getattr(ns, name) and f"`{name}" in listed)] == []


def test_ci_lints_and_runs_the_readmes_test_command():
    assert {"make lint", "make test"} <= set((ROOT / ".ci/run").read_text().splitlines())
    assert "make test" in (ROOT / "README.md").read_text(encoding="utf-8").splitlines()


def test_the_settings_page_is_current():
    made = runpy.run_path(str(ROOT / "tools/settings_page.py"))["page"]()
    assert (ROOT / "docs/settings.md").read_text(encoding="utf-8") == made + "\n", "run `make docs`"


def test_the_docs_list_every_flag_and_gin_file():
    docs = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    commands = re.findall(r"^  (\w+)  ", cli("--help").ok(), re.M)
    flags = [
        flag
        for name in commands
        for flag in re.findall(r"^  (--\w+)", cli(name, "--help").ok(), re.M)
    ]
    assert len(commands) == 12
    assert [name for name in [*flags, *gin_parser.shipped()] if name not in docs] == []


def test_the_docs_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(
            r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
                ]
