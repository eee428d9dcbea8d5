"""A user's binding that no round uses is reported, and no other is."""

import dataclasses

import gin
import pytest

from naive_student.base import settings
from naive_student.estimators.networks.base import Backbone
from naive_student.estimators.networks.resnet import ResNet
from naive_student.experiments.planning import config, gin_parser, unused_bindings

RECIPES = [name for name, path in gin_parser.shipped().items() if path.parent.name == "recipes"]


@gin.configurable
@dataclasses.dataclass(frozen=True)
class WrappedResNet(settings.Settings, Backbone):
    gain: float = 1.0

    def __call__(self, images, training):
        return ResNet()(self.gain * wrapped_gain() * images, training)


@gin.configurable
def wrapped_gain(value=1.0):
    return value


def warnings(*bindings, files=("demo.gin",)):
    loaded = config.load([str(name) for name in files], bindings)
    unused = unused_bindings.reasons(loaded, in_sweep=False)
    return [*loaded.warnings, *unused_bindings.warnings(loaded, unused)]


@pytest.mark.parametrize(
    ("binding", "reason"),
    [
        ("ResNet.depth = 50", "@ResNet() is not used"),
        ("MeanTeacher.weight = 3", "@MeanTeacher() is not used"),
        ("finetune/Panoptic.sigma = 3", "@Panoptic() is not used"),
        ("WrappedResNet.gain = 2", "@WrappedResNet() is not used"),
        ("teacher/labeling.threshold = 0.9", "there is no teacher"),
        ("finetune/Round.labeled_share = 0.5", "no unlabelled frames are used"),
        ("teacher/warm_start.skip = ['heads']", "no weights are loaded"),
        ("augment.crop_share = 0.5", "augment.crop_size takes its place"),
        ("evaluation.min_delta = 0.1", "evaluation.patience is not set"),
        ("sweep.trials = 3", "only the `sweep` command reads it"),
        ("Round.steps = 5", "a binding with a round's scope takes its place"),
    ],
)
def test_an_unused_binding_is_named_with_its_line_and_the_reason(binding, reason, tmp_path):
    (tmp_path / "mine.gin").write_text(f"include 'demo.gin'\n{binding}\n")
    (warning,) = warnings(files=[tmp_path / "mine.gin"])
    assert warning.startswith(f"{binding.split()[0]} ({tmp_path}/mine.gin, line 2) has no effect")
    assert reason in warning


def test_a_binding_that_one_round_uses_is_not_reported():
    used = "labeling.threshold = 0.5", "ResNet.depth = 50", "Distillation.temperature = 3"
    choices = "finetune/Network.backbone = @ResNet()", "student_2/Round.method = @Distillation()"
    assert warnings(*used, *choices, "unlabeled.fps = 1", "Semantic.overlap_weight = 1") == []


def test_a_plug_in_may_use_its_own_settings_and_the_parts_that_it_could_wrap():
    plug_in = "Network.backbone = @WrappedResNet()", "WrappedResNet.gain = 2"
    assert warnings(*plug_in, "wrapped_gain.value = 3", "ResNet.depth = 50") == []
    (warning,) = warnings(*plug_in, "Adversarial.weight = 1")
    assert warning.startswith("Adversarial.weight")


def test_dropped_bindings_are_reported_once(tmp_path):
    lines = "FPN.width = 8", "include 'demo.gin'", "finetune/Round.steps = 9"
    (tmp_path / "mine.gin").write_text("\n".join(lines))
    early, not_run = warnings("experiment.rounds = ['teacher']", files=[tmp_path / "mine.gin"])
    assert "FPN.width" in early and "tiny.gin sets it later" in early
    assert not_run.startswith("finetune/Round.steps has no effect, as finetune is not in")
    assert len(warnings("Round.steps = 5")) == 1


@pytest.mark.parametrize("recipe", RECIPES)
def test_shipped_recipes_and_a_runs_copy_of_them_give_no_warning(recipe, tmp_path):
    assert warnings(files=[recipe, "tiny.gin"]) == []
    (tmp_path / "config.gin").write_text(config.load([recipe, "tiny.gin"]).text)
    assert warnings(files=[tmp_path / "config.gin"]) == []
