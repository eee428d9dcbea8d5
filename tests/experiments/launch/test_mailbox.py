"""The status files through which a cluster's machines talk."""

import pytest

from naive_student.experiments.launch import mailbox, messages
from naive_student.experiments.launch.messages import Job
from naive_student.experiments.planning.config import Config
from naive_student.experiments.rounds.context import Node, Role


def test_a_job_and_its_events_arrive_with_their_types(tmp_path):
    role = Role("ps_0", [Node("chief_0", "a:1")], [Node("ps_0", "b:1")], "ps_sync", tmp_path)
    job = Job("train", tmp_path / "run \udce9", "first", Config("Round.steps = 1\n"), role=role)
    mailbox.Outbox(tmp_path, "chief_0").write(
        mailbox.ChiefStatus(order=mailbox.Order("1", {"t": job}))
    )
    received = mailbox.Inbox(tmp_path, "chief_0", mailbox.ChiefStatus()).read().order.jobs["t"]
    assert (received.run_dir, received.config.text) == (job.run_dir, job.config.text)
    assert received.role.is_server and received.role.peers == [Node("chief_0", "a:1")]

    sent = [messages.Message("slow", is_warning=True), messages.Failure.of(MemoryError("no room"))]
    mailbox.Outbox(tmp_path, "ps_0").write(mailbox.FollowerStatus(events=sent))
    assert list(mailbox.Inbox(tmp_path, "ps_0", mailbox.FollowerStatus()).read().events) == sent
    assert sent[1].cause is messages.Cause.OUT_OF_MEMORY


@pytest.mark.parametrize("text", ["", '{"token": "a', '{"order": {"jobs": {"t": {}}}}', "[]"])
def test_a_torn_or_foreign_file_counts_as_silence(text, tmp_path):
    (tmp_path / "chief_0.json").write_text(text)
    inbox = mailbox.Inbox(tmp_path, "chief_0", mailbox.ChiefStatus())
    assert inbox.read().order is None
    assert inbox.silence > 0
