"""Gin's settings become one plan for each round."""

from naive_student.experiments.planning import config, planner, rounds


def test_each_round_has_its_own_network_mix_and_schedule():
    bindings = [
        "student/ResNet.depth = 50",
        "student/evaluation.every = 300",
        "experiment.step_scale = 0.1",
    ]
    config.load(["self_training.gin"], [*bindings, "student/Round.steps = 500"])
    teacher, student, _ = planner.plans()
    assert (teacher.round.network.backbone.depth, student.round.network.backbone.depth) == (18, 50)
    assert (teacher.round.batch_counts, student.round.batch_counts) == ((8, 0), (2, 6))
    assert (student.round.steps, student.evaluate_every, student.checkpoints.every) == (50, 30, 10)


def test_the_papers_loop():
    config.load(["paper.gin"])
    students = [plan for plan in planner.plans() if plan.round.teacher]
    assert rounds.Experiment().always_promote
    assert [plan.round.teacher for plan in students] == ["teacher", "finetune_1"]
    assert all(
        plan.round.batch_counts[0] == 0 and plan.labeling.flip and len(plan.labeling.scales) > 1
        for plan in students
    )
