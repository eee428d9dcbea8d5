"""The plan that `train --dry_run` prints."""


def test_a_dry_run_prints_the_plan_and_writes_nothing(run):
    out = run.plan().ok()
    assert "Device: " in out
    assert "Rough estimate" in out
    assert "of disk" in out
    assert "first  Tiny + FPN" in out
    assert not run.path.exists()
