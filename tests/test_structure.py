"""The rules that hold the package's shape."""

import ast
import re
import runpy
import subprocess
import sys

import pytest
from helpers import ROOT, cli

from naive_student.experiments.cli import main  # noqa: F401
from naive_student.experiments.planning import (
    config,  # noqa: F401
    gin_parser,  # noqa: F401
)

MAY_IMPORT = {
    "input_fns": set(),
    "hooks": set(),
    "estimators": {"hooks", "input_fns"},
    "experiments": {"estimators", "hooks", "input_fns"},
}
SOURCES = [
    *ROOT.glob("*.py"),
    *(path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py")),
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def importers(pattern):
    return {
        path.relative_to(ROOT).as_posix()
        for path in SOURCES
        if any(re.match(pattern, name) for name in imports(path))
    }


def test_imports_run_one_way():
    for folder in MAY_IMPORT:
        allowed = {
            folder,
            "__main__.py",
            *(other for other, below in MAY_IMPORT.items() if folder in below),
        }
        assert {path.split("/")[0] for path in importers(f"naive_student.{folder}")} <= allowed


def test_tensorflow_flags_and_concrete_tasks_stay_in_their_places():
    assert importers("tensorflow") == {"compat.py"}
    assert importers("absl") == {"experiments/main.py"}
    assert not any(
        path.startswith("estimators/")
        for path in importers(".*tasks.(semantic|panoptic)") - {"estimators/tasks/panoptic.py"}
    )
    assert not any("tf.contrib" in path.read_text(encoding="utf-8") for path in SOURCES)


def test_every_package_is_shipped():
    found = {".".join(["naive_student", *path.parent.relative_to(ROOT).parts]) for path in SOURCES}
    assert (
        set(re.findall(r'^  "(naive_student[\w.]*)",', (ROOT / "pyproject.toml").read_text(), re.M))
        == found
    )


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"], ["train", "--no_such_flag"]])
def test_help_does_not_import_tensorflow(words):
    program = (
        "import sys; from naive_student.experiments.cli import main; "
        "main.main(sys.argv[1:]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program, *words], text=True).split()
    assert "absl.flags" in modules
    assert "tensorflow" not in modules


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
    assert len(commands) == 9
    assert [name for name in [*flags, *gin_parser.shipped()] if name not in docs] == []


def test_the_docs_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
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
