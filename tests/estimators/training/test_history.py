"""Which batches a round takes after rollbacks, and which checkpoint it keeps."""

from naive_student.estimators.training import history


def test_rollbacks_replay_alike_from_any_earlier_checkpoint(tmp_path):
    log = history.History(tmp_path, "miou")
    log.add_rollback(13, "loss", [], restored=10, rate_factor=0.5)
    log.add_rollback(22, "loss", [], restored=20, rate_factor=1.0)
    again = history.History(tmp_path, "miou")
    assert [again.batch_at(step) for step in (9, 10, 19, 20)] == [9, 13, 22, 25]
    assert again.rate_factors() == [(10, 0.5), (20, 0.5)]


def test_a_metric_that_cannot_rank_neither_chooses_a_checkpoint_nor_stops_a_round(tmp_path):
    for folder, car, best in (("with_cars", 0.5, 10), ("without", None, 30)):
        log = history.History(tmp_path / folder, "miou")
        for step, miou in ((10, 1.0), (20, 0.9), (30, 0.8)):
            log.add_evaluation(step, {"miou": miou, "iou": {"road": miou, "car": car}})
        assert log.best([10, 20, 30]) == best
        assert log.should_stop_early(patience=2, min_delta=0.0) == bool(car)
