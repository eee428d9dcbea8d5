"""Alternating updates, target copies, and the methods that are built on them."""

import numpy as np
import pytest
from helpers import Run, events, read_json
from PIL import Image

from naive_student import serialization
from naive_student.compat import tf
from naive_student.estimators.methods import base, distillation, mean_teacher
from naive_student.estimators.networks import decoders, network, tiny
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.tasks.semantic import Semantic
from naive_student.estimators.training import checkpoints, updates
from naive_student.experiments.planning import config, controls
from naive_student.experiments.store import pseudo_labels
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.formats import soft_labels

CLASSES = [spec.Class(name, (0, 0, 0)) for name in "abc"]
MODEL = Model(
    network.Network(tiny.Tiny(4, 1), decoders.FPN(4)),
    Semantic(False),
    Domain(CLASSES, [1] * 3, None, 8),
)


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session() as opened:
        tf.train.create_global_step()
        yield opened


def test_only_the_due_update_computes_and_it_sees_the_one_before(session):
    a, b = (tf.get_variable(name, initializer=1.0) for name in ("a", "slow/b"))
    seen = []

    def slow_loss():
        with tf.control_dependencies([tf.py_func(seen.append, [a.read_value()], [])]):
            return {"slow": tf.identity(a * b)}

    plain = updates.Optimizer("momentum", 0.1, warmup=0, decay_power=0, momentum=0, weight_decay=0)
    wanted = [
        updates.Update(lambda: {"fast": a * b}),
        updates.Update(slow_loss, ["slow"], period=5),
    ]
    train = updates.build(wanted, plain, 100)
    session.run(tf.global_variables_initializer())
    curve = [
        session.run([train.op, train.scalars, train.must_be_finite])[1]["loss/slow"]
        for _ in range(10)
    ]
    assert seen == pytest.approx([0.5, 0.5 - 5 * 0.095], abs=1e-6)
    assert np.flatnonzero(np.isfinite(curve)).tolist() == [4, 9]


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


def batch(optimizer=None, **features):
    images = np.random.RandomState(0).randint(0, 256, (2, 8, 8, 3), np.uint8)
    labels = np.zeros((2, 8, 8), np.int32)
    labels[1, 6:] = spec.VOID
    tensors = {key: tf.constant(value) for key, value in {"image": images, **features}.items()}
    return base.Step(MODEL, optimizer or updates.Optimizer(), tensors, tf.constant(labels), 1, 1.0)


def test_the_soft_loss_by_hand(session, tmp_path):
    teacher = np.float32([0.7, 0.25, 0.05])
    soft_labels.write(tmp_path / "frame.npz", teacher)
    step = batch(scores=np.stack([soft_labels.read(tmp_path / "frame.npz", (8, 8))] * 2))
    (update,) = distillation.Distillation(temperature=2.0, soft_share=0.75).updates(step)
    session.run(tf.global_variables_initializer())
    terms, logits = session.run([update.loss(), MODEL.task.logits(step.outputs, [8, 8])])

    def normalized(values):
        return values / values.sum(-1, keepdims=True)

    theirs, ours = normalized(teacher**0.5), normalized(np.exp(logits[1, :6] / 2))
    soft = 0.75 * 4 * (theirs * np.log(theirs / ours)).sum() / 64
    hard = -np.log(normalized(np.exp(logits))[..., 0])
    assert terms["soft"] == pytest.approx([0, soft], rel=0.03)
    assert terms["cross_entropy"] == pytest.approx([hard[0].mean(), hard[1, :6].sum() / 256], 1e-4)


def test_the_mean_teachers_labels_come_from_the_copy_and_get_no_class_weights(session):
    step = batch(updates.Optimizer(average_decay=0.9), weak=np.zeros((2, 8, 8, 3), np.uint8))
    step.model = Model(MODEL.network, Semantic(), Domain(CLASSES, [8, 1, 1], None, 8))
    common = 1 / (0.8 + 0.2 * np.log(1.9) / np.log(1.2))
    (update,) = mean_teacher.MeanTeacher(weight=2.0).updates(step)
    session.run(tf.global_variables_initializer())
    session.run(step.target.start)
    (bias,) = tf.global_variables("heads/classes/bias/average")
    bias.load([0, 0, 100], session)
    terms, logits = session.run([update.loss(), MODEL.task.logits(step.outputs, [8, 8])])
    loss = np.log(np.exp(logits).sum(-1, keepdims=True)) - logits
    expected = [common * loss[0, ..., 0].mean(), 2 * loss[1, :6, :, 2].sum() / 64]
    assert terms["cross_entropy"] == pytest.approx(expected, 1e-4)
    assert len(tf.get_collection(tf.GraphKeys.UPDATE_OPS)) == 4  # The copy's statistics stay.


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["Round.method = @Distillation()"], "needs a Round.teacher"),
        (["Round.method = @MeanTeacher()"], "needs a target copy"),
        (["Round.method = @Adversarial()", "Round.labeled_share = 0"], "labeled_share above 0"),
        (["Round.method = @Adversarial()", "Round.task = @Panoptic()"], "class scores alone"),
        (["optimizer.copy_every = 2", "optimizer.average_decay = 0.9"], "must be None while"),
        (["labeling.threshold = {'raod': 0.5}"], "Did you mean 'road'?"),
    ],
)
def test_a_method_that_cannot_work_is_refused(bindings, message, run):
    run.plan(*bindings).refused(message)


@pytest.mark.parametrize("name", ["mean_teacher", "adversarial"])
def test_an_online_methods_control_sees_no_unlabelled_crop(name):
    config.load([f"{name}.gin", "control.gin"])
    teacher, student, control = controls.all_plans()
    assert student.round.batch_counts == (4, 4)
    assert (control.round.batch_counts, control.round.method) == ((8, 0), None)
    assert control.steps == teacher.steps + student.steps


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
    sureness = {
        name: found["confidence"] for name, found in pseudo_labels.read_index(folder).items()
    }
    kept = {record.name for record in pseudo_labels.as_records(folder, data, 0.25)}
    assert len(kept) == -(-len(sureness) // 4)
    assert min(sureness[name] for name in kept) > max(
        sureness[name] for name in set(sureness) - kept
    )
    # A resumed stage reads the same entry back from the file.
    record = data.unlabeled[0]
    found = pseudo_labels.entry(folder, record, len(data.classes), with_instances=False)
    assert found == pseudo_labels.read_index(folder)[record.name]
