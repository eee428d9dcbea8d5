"""BUILD is true to the files. It is also valid Python, so this needs no Bazel."""

import ast
import runpy

import pytest
from helpers import ROOT

PACKAGES = "base", "estimators", "experiments", "hooks", "input_fns"


def glob(patterns, exclude=()):
    def matching(patterns):
        paths = (path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file())
        return {path.relative_to(ROOT).as_posix() for path in paths}

    return sorted(matching(patterns) - matching(exclude))


@pytest.fixture(scope="module")
def targets():
    declared = []

    def rule(**attributes):
        declared.append(attributes)

    rules = dict.fromkeys(["py_library", "py_binary", "py_test"], rule)
    ignored = dict.fromkeys(["package", "licenses"], lambda *_, **__: None)
    runpy.run_path(str(ROOT / "BUILD"), {"glob": glob, **rules, **ignored})
    return declared


def has_quick_test(path):
    statements = ast.parse((ROOT / path).read_text(encoding="utf-8")).body
    assignments = [one for one in statements if isinstance(one, ast.Assign)]
    marks = [one.value for one in assignments if getattr(one.targets[0], "id", "") == "pytestmark"]
    tests = [one for one in statements if getattr(one, "name", "").startswith("test_")]
    return any(
        all(getattr(mark, "attr", None) != "slow" for mark in [*marks, *test.decorator_list])
        for test in tests
    )


def files_of(targets):
    return {path for target in targets for path in [*target["srcs"], *target.get("data", ())]}


def test_names_are_unique_and_all_that_is_named_exists(targets):
    names = [f":{target['name']}" for target in targets]
    assert len(set(names)) == len(names)
    assert {name for target in targets for name in target.get("deps", ())} <= set(names)
    assert [path for path in files_of(targets) if not (ROOT / path).is_file()] == []


def test_the_libraries_hold_every_file_of_the_package(targets):
    libraries = [target for target in targets if "main" not in target]
    shipped = glob(
        [f"{package}/**/*" for package in PACKAGES], [f"{package}/**/*.pyc" for package in PACKAGES]
    )
    assert set(shipped) - files_of(libraries) == set()


def test_every_test_target_runs_some_test(targets):
    runs_slow_tests = {
        target["args"][0]: "-m=slow" in target["args"] for target in targets if "args" in target
    }
    assert runs_slow_tests == {path: not has_quick_test(path) for path in runs_slow_tests}
