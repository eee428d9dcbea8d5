"""The rules that hold the package's shape."""

import ast
import collections
import importlib
import inspect
import os
import re

from helpers import ROOT

import naive_student

PACKAGES = "experiments", "estimators", "hooks", "input_fns", "base"
SOURCES = [
    *(path for path in ROOT.glob("*.py") if path.name != "setup.py"),
    *(path for package in PACKAGES for path in (ROOT / package).rglob("*.py")),
]
TEXTS = {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in SOURCES}
TREES = {name: ast.parse(text) for name, text in TEXTS.items()}
# They lie at the root, and yet stand above all folders.
ENTRY_POINTS = "__init__.py", "__main__.py"


def imported_names(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_modules(module):
    for name in imported_names(module):
        path = name.replace(".", "/").partition("naive_student/")[2]
        yield from {f"{path}.py", f"{path.rpartition('/')[0]}.py"}.intersection(TEXTS)


IMPORTS = {module: set(imported_modules(module)) for module in TEXTS if module not in ENTRY_POINTS}


def importers(pattern):
    return {
        module
        for module in TEXTS
        if any(re.match(pattern, name) for name in imported_names(module))
    }


def folder_of(module):
    return module.rpartition("/")[0]


def on_cycles(graph):
    """Returns what is left after peeling off, again and again, all that imports nothing."""
    graph = {node: targets - {node} for node, targets in graph.items()}
    while True:
        rest = {node: targets for node, targets in graph.items() if targets.intersection(graph)}
        if rest == graph:
            return sorted(graph)
        graph = rest


def test_modules_and_folders_import_each_other_one_way():
    assert on_cycles({"a": {"b"}, "b": {"a"}, "c": set()}) == ["a", "b"]
    assert on_cycles(IMPORTS) == []
    # In each folder, its own modules and its subfolders.
    siblings = collections.defaultdict(set)
    for module, targets in IMPORTS.items():
        for target in targets:
            depth = len(os.path.commonpath([module, target]).split("/")) + 1
            depth -= not os.path.commonpath([module, target])
            source, sibling = ("/".join(name.split("/")[:depth]) for name in (module, target))
            siblings[source].add(sibling)
    assert on_cycles(siblings) == []


def test_the_root_shows_the_design_and_the_command_line_lies_on_the_api():
    assert sorted(path.name for path in ROOT.glob("*.py")) == [*ENTRY_POINTS, "setup.py"]
    below = {target for name in IMPORTS if "/cli/" in name for target in IMPORTS[name]}
    assert not any(re.match(r"experiments/(?!cli/)\w+/", target) for target in below)
    assert not importers("naive_student.experiments.cli") - {
        "__main__.py",
        "experiments/cli/main.py",
    }


def test_only_the_workloads_know_which_one_there_is():
    assert {
        module
        for module in importers(r"naive_student\.experiments\.rounds\.(images|custom)")
        if not module.startswith(("experiments/rounds/images/", "experiments/rounds/custom/"))
    } == {"experiments/rounds/kinds.py"}


def test_every_public_function_documents_its_arguments_and_its_result():
    lacking = []
    for name in naive_student.__all__:
        function = getattr(naive_student, name)
        if inspect.isfunction(function):
            signature, text = inspect.signature(function), inspect.getdoc(function)
            wanted = ["Args:", *(f"  {argument}:" for argument in signature.parameters)]
            wanted += [] if signature.return_annotation is None else ["Returns:"]
            lacking += [f"{name} {part.strip()}" for part in wanted if part not in text]
    assert lacking == []


def test_each_folder_says_in_two_lines_what_it_holds_and_imports_no_other_sibling():
    unlisted = {}
    for init in (name for name in TEXTS if name.endswith("/__init__.py")):
        folder = folder_of(init)
        purpose, blank, imports = ast.get_docstring(TREES[init]).splitlines()
        assert purpose and not blank and imports.startswith("Imports: "), init
        parent = folder_of(folder)
        siblings = {
            target[len(parent) :].lstrip("/").partition("/")[0]
            for module, targets in IMPORTS.items()
            if module.startswith(f"{folder}/")
            for target in targets
            if target.startswith(parent) and folder_of(target) != parent
        }
        allowed = {folder.rpartition("/")[2], *re.findall(r"`(\w+)`", imports)}
        if not siblings <= allowed and "every other folder" not in imports:
            unlisted[folder] = siblings - allowed
    assert unlisted == {}


def test_libraries_and_concrete_tasks_stay_in_their_places():
    assert importers("tensorflow") == {"base/compat.py"}
    assert importers("absl") == {"experiments/cli/flags.py"}
    outside_tasks = {
        module
        for module in importers(r".*tasks\.(semantic|panoptic|classification)")
        if not module.startswith("estimators/tasks/")
    }
    assert outside_tasks == {"experiments/planning/rounds.py"}  # For the default.
    assert not any("tf.contrib" in text for text in TEXTS.values())
    private_use = re.compile(r"\b(gin|tf|waitress)(\.\w+)*\._[A-Za-z]")
    assert {name for name, text in TEXTS.items() if private_use.search(text)} == {
        "experiments/planning/gin_internals.py",
        "estimators/tf_internals.py",
    }


def test_the_runner_and_the_trainers_know_nothing_of_images():
    generic = "experiments/runs/", "experiments/launch/", "experiments/rounds/fit"
    generic += "experiments/rounds/stages", "experiments/rounds/context"
    for module in (name for name in IMPORTS if name.startswith(generic)):
        of_images = "input_fns/", "experiments/rounds/images/", "estimators/tasks/"
        assert [target for target in IMPORTS[module] if target.startswith(of_images)] == [], module


def test_editors_see_every_public_name_where_it_is_defined():
    stub = (ROOT / "__init__.pyi").read_text()
    listed = re.findall(r"^from (\S+) import (\w+) as \2$", stub, re.MULTILINE)
    assert sorted(name for _, name in listed) == naive_student.__all__
    for module, name in listed:
        defining = importlib.import_module(module, "naive_student")
        assert getattr(naive_student, name) is getattr(defining, name)
