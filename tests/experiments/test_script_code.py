"""Functions and classes that no gin file imports."""

import dataclasses
import threading

import gin
import helpers
import pytest
from own_runs import OWN

import naive_student as ns
from naive_student.experiments.planning import code_digests, config, inputs


def test_values_become_gin_text(tmp_path):
    lines = inputs.as_lines(
        {"a.b": "text", "a.c": "@Tiny()", "a.d": tmp_path, "a.e": {"k": [(1, 2.5), None]}}
    )
    assert lines == ["a.b = 'text'", "a.c = @Tiny()", f"a.d = '{tmp_path}'"] + [
        "a.e = {'k': [(1, 2.5, ), None]}"
    ]


def test_a_reference_in_a_dict_imports_its_module():
    assert inputs.as_lines({"a.b": "@unknown.model_fn"})[0] == "import unknown"


def test_an_edited_plug_in_is_refused_until_the_change_is_accepted(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edited_plug_in.py").write_text("def later():\n    import edited_helper")
    line, helper = "import edited_plug_in", tmp_path / "edited_helper.py"
    for text in ("WIDTH = 1", "WIDTH = 1  # A comment."):
        helper.write_text(text)
        assert "a change" not in finished.train(line).ok()
    helper.write_text("WIDTH = 2")
    finished.train(line).refused("edited_helper.py (WIDTH)", "experiment.accept_changes=True")
    helpers.cli("evaluate", "--watch", f"--run_dir={finished.path}").refused("edited_helper.py")
    assert "edited_helper.py" in finished.train(line, "experiment.accept_changes = True").ok()
    assert "accept_changes" not in (finished.path / "config.gin").read_text()
    assert "a change" not in finished.plan(line).ok()


SCRIPT = """
import functools, numpy as np
table, options = np.zeros(500), {"rate": 1}
class Scale:
    def of(self, x):
        return 2 * x
def model_fn(features, shift):
    return Scale().of(features) * options["rate"] + table + shift
bound = functools.partial(model_fn, shift=3)
"""


@pytest.mark.parametrize(
    "old, new, matters",
    [
        ("shift):", 'shift):\n    "A docstring."  # And a comment.\n', False),
        ("+ table", "- table", True),
        ("zeros(500)", "eye(500)[-1]", True),
        (": 1}", ": 2}", True),
        ("2 * x", "3 * x", True),
        ("shift=3", "shift=4", True),
    ],
)
def test_a_scripts_digest_follows_its_code_and_all_that_it_refers_to(old, new, matters):
    def digests(text):
        names = {"__name__": "__main__"}
        exec(compile(text, "<cell>", "exec"), names)
        bound = inputs.as_lines({"Workload.model_fn": names["bound"]})
        return config.load([], [OWN, *bound]).code

    assert bool(code_digests.changed(digests(SCRIPT), digests(SCRIPT.replace(old, new)))) == matters


def test_a_digest_follows_the_code_and_its_constants():
    def digests(rate):
        bound = inputs.as_lines({"Workload.model_fn": lambda features: rate * features})
        return config.load([], [OWN, *bound]).script.digests

    assert digests(1) == digests(1) != digests(2)
    assert config.load([], [OWN]).script is None


def test_what_cannot_reach_another_process_is_refused_at_once(run):
    lock = threading.Lock()
    with pytest.raises(ns.InputError, match=r"test_script_code.py, line \d+.*cannot be sent"):
        ns.train(run.path, gin_params={"Workload.model_fn": lambda features: lock})

    @gin.configurable
    @dataclasses.dataclass(frozen=True)
    class Local(ns.Semantic):
        pass

    run.train("Round.task = @Local()").refused("The class Local", "Move it into a module")
    assert not run.path.exists()


def test_a_module_that_fails_is_named_with_its_line(tmp_path):
    (tmp_path / "broken_model.py").write_text("\nimport gin\nundefined\n")
    (tmp_path / "a.gin").write_text("import broken_model")
    outcome = helpers.cli("check", f"--gin_file={tmp_path}/a.gin")
    outcome.refused("broken_model.py, line 3, while importing broken_model: NameError")
