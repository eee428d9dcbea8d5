"""The rules that hold the package's shape."""

import ast
import re
import subprocess
import sys

import gin
import pytest
from helpers import ROOT, cli

from naive_student import settings
from naive_student.experiments import config, gin_files, main  # noqa: F401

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
        "import sys; from naive_student.experiments import main; "
        "main.main(sys.argv[1:]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program, *words], text=True).split()
    assert "absl.flags" in modules
    assert "tensorflow" not in modules


def test_the_docs_list_every_setting_flag_and_gin_file():
    docs = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    names = [
        f"`{entry.name}.{field}`"
        for _, entry in gin.config._REGISTRY.items()
        if entry.wrapped.__module__.startswith("naive_student")
        and issubclass(entry.wrapped, settings.Settings)
        for field in entry.wrapped.__dataclass_fields__
    ]
    for command in (
        "train",
        "check",
        "predict",
        "evaluate",
        "export",
        "serve",
        "report",
        "sweep",
        "profile",
    ):
        names += re.findall(r"^  (--\w+)", cli(command, "--help").ok(), re.M)
    assert len(names) > 80
    assert [name for name in [*names, *gin_files.shipped()] if name not in docs] == []
