"""Runs with adversarial training, distillation, the mean teacher and kept frames."""

import numpy as np
import pytest
from helpers import Run, events, read_json
from PIL import Image

from naive_student.base import serialization
from naive_student.estimators.training import checkpoints
from naive_student.experiments.store import pseudo_labels
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import soft_labels


def test_each_set_and_the_target_copy_change_on_exactly_their_steps_across_a_resume(run, inject):
    bindings = "Round.method = @Adversarial()", "Adversarial.period = 5", "optimizer.copy_every = 4"
    bindings += "checkpoints.every = 1", "checkpoints.keep = 30", "optimizer.decay_power = 0"
    for step in (8, 17):
        inject(f"first.kill_train.{step}")
        run.train(*bindings).refused("killed", status=1)
    saved = [checkpoints.read(checkpoints.prefix_at_step(run.round(), step)) for step in range(17)]

    def moves(name):
        return [n for n in range(1, 17) if not np.array_equal(saved[n][name], saved[n - 1][name])]

    assert moves("backbone/conv1/kernel") == moves("heads/classes/bias") == list(range(1, 17))
    for name in ("discriminator/conv0/kernel", "discriminator/logit/kernel/Adam"):
        assert moves(name) == [5, 10, 15]
    for name in ("heads/classes/kernel", "backbone/conv1/moving_mean"):
        assert moves(f"{name}/average") == [4, 8, 12, 16]
        for step in (0, 4, 8, 12, 16):
            np.testing.assert_array_equal(saved[step][f"{name}/average"], saved[step][name])


@pytest.mark.slow
def test_distillation_from_two_teachers_stored_and_in_the_graph(finished):
    finished.train(
        "experiment.rounds = ['first', 'stored', 'live']",
        "stored/Round.teacher = 'first'",
        "stored/Round.method = @Distillation()",
        "stored/labeling.threshold = {'road': 0.99}",
        "live/Round.teacher = ['first', 'stored']",
        "live/Round.method = @Distillation()",
        "live/Distillation.source = 'graph'",
    ).ok()
    assert finished.results()["rounds"][2]["teacher"] == "first + stored"
    assert not (finished.round("live") / "pseudo_scores").exists()
    name, entry = next(
        iter(read_json(finished.round("stored") / "pseudo_labels.json")["frames"].items())
    )
    labels = np.asarray(Image.open(finished.round("stored") / f"pseudo_labels/{name}.png"))
    levels = soft_labels.read(finished.round("stored") / f"pseudo_scores/{name}.npz", labels.shape)
    kept = labels != spec.VOID
    assert 0 < kept.mean() < 1
    assert np.mean(levels.argmin(-1)[kept] == labels[kept]) > 0.9
    assert entry["confidence"] == pytest.approx(np.exp(levels.min(-1) / -16).mean(), abs=0.01)
    for student in ("stored", "live"):
        values = (
            value for event in events(finished.round(student)) for value in event.summary.value
        )
        soft = [value.simple_value for value in values if value.tag == "loss/soft"]
        assert 0 < np.mean(soft[-5:]) < np.mean(soft[:5])


@pytest.mark.slow
def test_a_killed_mean_teacher_ends_like_an_undisturbed_one(run, inject, tmp_path):
    bindings = "Round.method = @MeanTeacher()", "optimizer.average_decay = 0.9"
    calm = Run(tmp_path / "calm", run.data_dir)
    calm.train(*bindings).ok()
    inject("first.kill_train.13")
    run.train(*bindings).refused("killed", status=1)
    run.train(*bindings).ok()
    assert run.digest() == calm.digest()


def test_the_surest_frames_are_kept(awkward):
    folder, data = (
        RoundDir(awkward.round("second")),
        serialization.read(awkward.path / "data.json", records.Data),
    )
    confidence = {
        name: frame.confidence for name, frame in pseudo_labels.read_index(folder).items()
    }
    kept = {record.name for record in pseudo_labels.as_records(folder, data, 0.25)}
    assert len(kept) == -(-len(confidence) // 4)
    assert min(confidence[name] for name in kept) > max(
        confidence[name] for name in set(confidence) - kept
    )
    # A resumed stage reads the same entry back from the file.
    record = data.unlabeled[0]
    frame = pseudo_labels.read_frame(folder, record, len(data.classes), with_instances=False)
    assert frame == pseudo_labels.read_index(folder)[record.name]
