"""The warning about slow steps."""

from naive_student.hooks import progress


def test_creeping_step_time_is_reported_once(monkeypatch):
    clock, warnings = [0.0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    hook = progress.StepTimeHook(warnings.append, window=5)
    for seconds in [0.1] * 7 + [9.0] + [0.1] * 2 + [0.3] * 10:
        hook.before_run(None)
        clock[0] += seconds
        hook.after_run(None, None)
    assert len(warnings) == 1
    assert "from 100 ms to 300 ms" in warnings[0]
