"""The label stage of a user's own Estimator, and the batches that its student gets."""

import numpy as np
import pytest
from own_runs import OWN
from students import Loop, batched, fixed_model, points

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.experiments.planning import config, planner
from naive_student.experiments.rounds import label_statistics
from naive_student.experiments.store import pseudo_rows

HUMAN, UNLABELED = points(0, 32), points(1, 100)
CLASSIFIER = fixed_model(lambda x: {"logits": 3 * x, "class": tf.argmax(x, -1)})


def softmax(values):
    return np.exp(values) / np.exp(values).sum(-1, keepdims=True)


def loop(path, *lines, label=lambda x: x.argmax(-1), human=HUMAN, unlabeled=UNLABELED, **own):
    human_labels = label(human)
    own.setdefault("model_fn", CLASSIFIER)
    own.setdefault("train_input_fn", lambda: batched((human, human_labels), repeat=True))
    own.setdefault("unlabeled_input_fn", lambda: batched(unlabeled))
    return Loop(path, *lines, **own)


def are_among(rows, others):
    return np.isin(rows.reshape(len(rows), -1)[:, 0], others.reshape(len(others), -1)[:, 0])


FORMS = {
    "ids": (lambda x: {"logits": x}, lambda x: x.argmax(-1)),
    "a column": (lambda x: {"probabilities": x}, lambda x: np.float32(x.argmax(-1))[:, None]),
    "one-hot": (lambda x: x, lambda x: np.eye(3, dtype=np.float32)[x.argmax(-1)]),
    "binary": (lambda x: {"logits": x[:, :1]}, lambda x: x[:, 0] > 0),
    "several tags": (lambda x: {"logits": x}, lambda x: np.float32(x > 0)),
    "values called logits": (lambda x: {"logits": 2 * x}, lambda x: 2 * x),
    "values beside logits": (lambda x: {"logits": x, "predictions": 2 * x}, lambda x: 2 * x),
    "regression": (lambda x: {"y": 2 * x[:, :1]}, lambda x: 2 * x[:, 0]),
}


@pytest.mark.parametrize("form", FORMS)
def test_pseudo_labels_take_the_form_of_the_training_labels(tmp_path, form):
    predict, label = FORMS[form]
    rounds = loop(tmp_path, model_fn=fixed_model(predict), label=label)
    assert (rounds.label().frames, rounds.label().kept) == (100, 100)
    batches = rounds.batches(9)
    for x, labels in batches:
        assert are_among(x, HUMAN).tolist() == [True] * 4 + [False] * 12
        assert labels.dtype == label(x).dtype
        np.testing.assert_array_equal(labels, label(x))
    assert are_among(UNLABELED, np.concatenate([x for x, _ in batches])).all()


def test_thresholds_and_the_share_kept_choose_rows_and_name_lost_classes(tmp_path):
    lines = "labeling.threshold = {'0': 0.9, '2': 0.99999999}", "labeling.keep_share = 0.8"
    rounds = loop(tmp_path, *lines, "Round.labeled_share = 0.0", unlabeled=UNLABELED.clip(-1, 1))
    result, scores = rounds.label(), softmax(3 * UNLABELED.clip(-1, 1))
    classes, confidence = scores.argmax(-1), scores.max(-1)
    is_kept = confidence >= np.array([0.9, 0, 1])[classes]
    is_kept &= confidence >= np.sort(confidence)[20]
    assert result.kept == is_kept.sum()
    assert list(result.chosen) == np.bincount(classes[is_kept], minlength=3).tolist()
    seen = np.concatenate([x for x, _ in rounds.batches(6)])
    assert set(map(bytes, seen)) == set(map(bytes, UNLABELED.clip(-1, 1)[is_kept]))
    counts = rounds.workload.human_label_counts(rounds.plan)
    said = label_statistics.warnings(rounds.plan, result, "ours", counts, rounds.workload.NOUNS)
    assert "keeps no label of 2, though" in said[0]


def test_a_threshold_that_keeps_nothing_is_refused(tmp_path):
    with pytest.raises(errors.InputError, match="keeps no label"):
        loop(tmp_path, "labeling.threshold = 0.9", unlabeled=0 * UNLABELED).label()


def test_doubtful_tokens_and_padding_become_void(tmp_path):
    def sequences(seed, lengths):
        return lambda: (points(seed + length, 4, length) for length in lengths)

    def train_input_fn():
        x = tf.data.Dataset.from_generator(sequences(0, [5, 3]), tf.float32, [None, None, 3])
        return x.map(lambda x: (x, tf.argmax(x, -1))).repeat()

    def unlabeled_input_fn():
        return tf.data.Dataset.from_generator(sequences(50, [2, 4]), tf.float32, [None, None, 3])

    lines = "Workload.void_label = -1", "labeling.threshold = 0.8"
    rounds = loop(
        tmp_path, *lines, train_input_fn=train_input_fn, unlabeled_input_fn=unlabeled_input_fn
    )
    assert rounds.label().frames == 8
    for (x, labels), length in zip(rounds.batches(2), (5, 4)):
        assert labels.shape == (4, length)
        is_confident = softmax(3 * x[1:]).max(-1) >= 0.8
        assert 0 < is_confident.mean() < 1
        np.testing.assert_array_equal(labels[1:], np.where(is_confident, x[1:].argmax(-1), -1))
    assert labels[0, 3] == -1


def test_several_teachers_label_by_their_mean(tmp_path):
    def model_fn(features, labels, mode, params):
        shift = {"teacher": [9.0, 0, 0], "other": [-9.0, 0, 3]}.get(params["round"], [0.0] * 3)
        return fixed_model(lambda x: {"logits": x + shift})(features, labels, mode)

    lines = "experiment.rounds = ['teacher', 'other', 'student']"
    lines += "\nstudent/Round.teacher = ['teacher', 'other']\nlabeling.threshold = 0.49"
    result = loop(tmp_path, lines, model_fn=model_fn).label()
    mean = (softmax(UNLABELED + [9, 0, 0]) + softmax(UNLABELED + [-9, 0, 3])) / 2
    expected = np.bincount(mean.argmax(-1)[mean.max(-1) >= 0.49], minlength=3)
    assert result.pixels == expected.tolist()


def test_the_users_rule_and_noise_and_an_input_that_starts_at_a_step(tmp_path):
    def train_input_fn(start_step=0):
        batches = batched(({"x": HUMAN}, {"a": HUMAN[:, 0]}), repeat=True)
        return tf.data.make_one_shot_iterator(batches.skip(start_step)).get_next()

    def augment_fn(features, labels, seed):
        return {"x": features["x"] + 100 + tf.random.stateless_uniform([], seed)}, labels

    rounds = loop(
        tmp_path,
        "labeling.threshold = 0.5",
        model_fn=fixed_model(lambda features: features["x"]),
        train_input_fn=train_input_fn,
        # Labels that come with the unlabelled data must go nowhere.
        unlabeled_input_fn=lambda: batched(({"x": UNLABELED}, {"a": np.full(100, 7.0)})),
        pseudo_label_fn=lambda x: ({"a": x[:, 0]}, tf.sigmoid(x[:, 0])),
        augment_fn=augment_fn,
    )
    assert rounds.label().kept == (UNLABELED[:, 0] >= 0).sum()
    batches = rounds.batches(12)
    noise = np.array([features["x"][:, 0] - labels["a"] for features, labels in batches])
    assert not noise[:, :4].any() and (noise[:, 4:] > 100).all()
    assert len(set(noise[:, 4].round(3))) == 12
    np.testing.assert_equal(rounds.batches(2, start=10), batches[10:])


def test_a_canned_estimator_with_sparse_features_and_named_classes(tmp_path):
    def rows(x):
        words = [b"a\0 " * (1 + int(value > 0)) for value in x[:, 0]]
        batches = batched({"x": x, "words": words})
        return batches.map(lambda row: {**row, "words": tf.string_split(row["words"])})

    def model_fn(features, labels, mode, config):
        words = tf.feature_column.categorical_column_with_hash_bucket("words", 5)
        columns = [tf.feature_column.numeric_column("x", [3]), words]
        canned = tf.estimator.LinearClassifier(columns, n_classes=3, label_vocabulary=list("pqr"))
        return canned.model_fn(features, labels, mode, config)

    def train_input_fn():
        names = list("pqr")
        return rows(HUMAN).map(lambda x: (x, tf.gather(names, tf.argmax(x["x"], 1)))).repeat()

    own = {"train_input_fn": train_input_fn, "unlabeled_input_fn": lambda: rows(UNLABELED)}
    rounds = loop(tmp_path, model_fn=model_fn, **own)
    assert rounds.label().kept == 100
    ((features, labels),) = rounds.batches(1)
    assert set(labels) <= {b"p", b"q", b"r"} and set(features["words"].values) == {b"a\0"}
    lengths = np.bincount(features["words"].indices[:, 0])
    np.testing.assert_array_equal(lengths, 1 + (features["x"][:, 0] > 0))


def test_labelling_again_keeps_sound_shards_and_mends_torn_ones(tmp_path):
    rounds = loop(tmp_path, unlabeled=points(2, 1200), label=lambda x: x.argmax(-1))
    result, index = rounds.label(), rounds.folder.pseudo_index.read_text()
    first, second, _ = sorted(rounds.folder.pseudo_labels.iterdir())
    second.write_bytes(second.read_bytes()[:300] + bytes(50) + second.read_bytes()[350:])
    written = first.stat().st_ino
    assert not pseudo_rows.are_intact(rounds.folder)
    assert (rounds.label(), rounds.folder.pseudo_index.read_text()) == (result, index)
    assert pseudo_rows.are_intact(rounds.folder) and first.stat().st_ino == written


@pytest.mark.parametrize(
    "own, cause",
    [
        ({"unlabeled_input_fn": lambda: batched(UNLABELED, repeat=True)}, "never ends"),
        ({"unlabeled": UNLABELED[:0]}, "has no batch"),
        ({"unlabeled": np.float64(UNLABELED)}, "float64"),
        ({"model_fn": fixed_model(lambda x: {"a": x, "b": x})}, "unclear what gives the labels"),
        ({"augment_fn": lambda x, y, seed: (x[:, :2], y)}, "Make them alike"),
        ({"pseudo_label_fn": lambda scores: scores["nothing"]}, "test_self_training.py, line"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, own, cause):
    assert cause in loop(tmp_path, **own).problem


def test_a_control_takes_every_step_that_led_to_its_student():
    lines = ["experiment.rounds = ['f0', 's1', 'f1', 's2', 'f2', 's3', 'f3']", "Round.steps = 100"]
    for n in (1, 2, 3):
        lines += [f"s{n}/Round.teacher = 'f{n - 1}'", f"f{n}/Round.warm_start_from = 's{n}'"]
        lines += [f"f{n}/Round.steps = 50"]
    config.load([], [OWN, *lines, "experiment.controls = True"])
    controls = {plan.control_of: plan.steps for plan in planner.all_plans() if plan.control_of}
    assert controls == {"f1": 250, "f2": 400, "f3": 550}
