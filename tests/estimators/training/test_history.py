"""Which batches a round takes after rollbacks."""

from naive_student.estimators.training import history


def test_rollbacks_replay_alike_from_any_earlier_checkpoint(tmp_path):
    log = history.History(tmp_path, "miou")
    log.add_rollback(13, "loss", [], restored=10, rate_factor=0.5)
    log.add_rollback(22, "loss", [], restored=20, rate_factor=1.0)
    again = history.History(tmp_path, "miou")
    assert [again.batch_at(step) for step in (9, 10, 19, 20)] == [9, 13, 22, 25]
    assert again.rate_factors() == [(10, 0.5), (20, 0.5)]
