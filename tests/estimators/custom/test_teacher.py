"""A teacher's SavedModel inside a student's graph, and the student's own export."""

import numpy as np
import own_model
import own_runs
import pytest

import naive_student as ns
from naive_student import tf
from naive_student.estimators.custom.exports import SignatureModel
from naive_student.experiments.planning import planner
from naive_student.experiments.rounds.custom.round_code import RoundCode


def exported(path, *lines, teacher=None, **functions):
    folder, _ = own_runs.train_here(path, "Round.steps = 5", *lines, **functions)
    (plan,) = planner.all_plans()
    exporter = RoundCode(plan, None, [teacher] if teacher else []).exporter
    exporter.write(folder.saved_model, folder.weights, plan.session_config())
    return folder.saved_model


@pytest.mark.slow
def test_a_canned_teacher_with_a_parsing_input_runs_frozen_beside_its_namesake(tmp_path):
    saved_model = exported(
        tmp_path, own_runs.CANNED, serving_input_receiver_fn=own_model.example_receiver_fn
    )
    table, _ = own_model.table(0, 3)
    examples = [tf.train.Example() for _ in range(3)]
    for example, x, color in zip(examples, table["x"], table["color"]):
        example.features.feature["x"].float_list.value.extend(x)
        example.features.feature["color"].bytes_list.value.append(color)
    served = SignatureModel(saved_model).predict([one.SerializeToString() for one in examples])
    with tf.Graph().as_default():
        tf.train.create_global_step()
        features = {"x": tf.constant(table["x"]), "color": tf.constant(table["color"])}
        own_model.canned_fn(features, None, "infer", tf.estimator.RunConfig(str(tmp_path)))
        variables, params = tf.global_variables(), {"teacher": str(saved_model)}
        outputs = ns.teacher_outputs(params, features)["probabilities"]
        in_cond = tf.cond(
            tf.constant(True),
            lambda: ns.teacher_outputs(params, features)["probabilities"],
            lambda: tf.zeros([3, 2]),
        )
        assert len(tf.global_variables()) == len(variables) and not tf.local_variables()
        assert tf.gradients(outputs, features["x"]) == [None]
        with pytest.raises(ns.InputError, match="needs the feature 'color'"):
            ns.teacher_outputs(params, {"x": features["x"], "colour": features["color"]})
        with tf.train.MonitoredSession() as session:
            for values in session.run([outputs, in_cond]):
                np.testing.assert_allclose(values, served["scores"], atol=1e-6)


@pytest.mark.slow
def test_a_students_export_holds_its_teacher_only_if_it_predicts_with_it(tmp_path):
    teacher = exported(tmp_path / "teacher", "own_model.model_fn.width = 3000")
    x = own_model.table(0, 3)[0]["x"]
    taught = SignatureModel(teacher).predict(x)["logits"]

    def student(features, labels, mode, params, config):
        spec = own_model.model_fn(features, labels, mode, {"teacher": None}, config, width=8)
        if params["teacher"]:
            logits = ns.teacher_outputs(params, features)["logits"]
            if params["adds"]:
                return tf.estimator.EstimatorSpec(mode, {"logits": logits + 1})
        return spec

    plain, adding = (
        exported(
            tmp_path / str(adds),
            f"Workload.params = {{'adds': {adds}}}",
            teacher=teacher,
            model_fn=student,
        )
        for adds in (False, True)
    )
    teacher.rename(tmp_path / "gone")
    assert (plain / "saved_model.pb").stat().st_size < 100_000
    assert SignatureModel(plain).predict(x)["logits"].shape == (3, 2)
    np.testing.assert_allclose(SignatureModel(adding).predict(x)["logits"], taught + 1, atol=1e-4)
