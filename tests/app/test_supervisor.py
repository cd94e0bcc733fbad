"""The rules of recovery. test_survival.py has real kills and a real drain."""

import os
import signal
import threading

import pytest

from app.cluster.worker_group import NoRoom, WorkersFailed
from app.runs.heartbeat import Superseded
from tests.app.scripted import Nodes, Workers, die, supervise
from tests.helpers import wait_until, write
from trainers.errors import OutOfMemory, RunFailed, WorkerLost
from trainers.runs import pace
from trainers.runs.records import WorkerReport
from trainers.runs.run import Attempt
from trainers.runs.sweep import Standing, Trial


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr("app.runs.monitor.SETTLE_SECONDS", 0.05)
    monkeypatch.setattr("app.cluster.queue.SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(pace, "ON_DISK", pace.ON_DISK._replace(look=0.01))


@pytest.fixture
def nodes():
    return Nodes("a", "b")


def starts(run):
    """The workers of each attempt, and the attempt and step of the checkpoint that it began at."""
    plans = (Attempt(run, n + 1).plan() for n in range(run.last_attempt().number))
    return [(p.workers, p.checkpoint and run.checkpoints.origin(p.checkpoint)) for p in plans]


def until_asked(run, cause):
    """Do something, and then take no step until the supervisor has asked for an ending."""
    return lambda: (cause(), wait_until(run.last_attempt().requested_ending))


def test_a_dead_worker_restarts_from_the_latest_checkpoint(new_run, nodes):
    run = new_run()
    summary = supervise(run, Workers(nodes, {(1, 12): die}), nodes)
    assert (summary.status, summary.step, summary.restarts) == ("finished", 20, 1)
    assert starts(run) == [(2, None), (2, (1, 10))]
    assert summary.events == ["Restarting: worker 1 died or lost contact."]


def test_a_worker_that_only_missed_its_peer_is_not_blamed(new_run, nodes):
    def both():
        raise WorkersFailed("failed", {0: OSError("died"), 1: WorkerLost("Stream removed")})

    script = {(1, 2): both, (2, 7): lambda: die(WorkerLost("Stream removed"))}
    assert supervise(new_run(), Workers(nodes, script), nodes).events == [
        "Restarting: worker 0 died or lost contact.",
        "Restarting: worker 1 died or lost contact (Stream removed).",
    ]


def test_it_gives_up_at_max_restarts_in_a_row_without_a_new_checkpoint(new_run, nodes):
    script = dict.fromkeys([(1, 2), (2, 2), (3, 7), (4, 7), (5, 7), (6, 7)], die)
    summary = supervise(run := new_run(recovery__max_restarts=2), Workers(nodes, script), nodes)
    assert (summary.status, summary.attempt, summary.restarts) == ("failed", 5, 4)
    assert summary.failure.code == "too_many_restarts" and "worker 1" in summary.message
    assert supervise(run, Workers(nodes, {}), nodes).status == "finished"


def test_a_fault_that_would_recur_fails_once(new_run, nodes):
    script = {(1, 3): lambda: die(RunFailed("It is NaN.", code="diverged"))}
    summary = supervise(new_run(), Workers(nodes, script), nodes)
    assert (summary.status, summary.attempt) == ("failed", 1)
    assert summary.message == "It is NaN." and summary.has_diverged


def test_a_hung_worker_is_named_and_killed(new_run, nodes):
    workers = Workers(nodes, {(1, 7): lambda: workers.hang()})
    summary = supervise(new_run(recovery__hang_timeout=1), workers, nodes)
    assert (summary.status, summary.restarts, workers.killed[0]) == ("finished", 1, [0, 1])
    assert summary.events[0].startswith("Restarting: worker 1 (") and "hung" in summary.events[0]


def test_a_damaged_checkpoint_is_passed_over(new_run, nodes):
    def damage_and_die():
        write((run.checkpoints.folder / run.checkpoints.latest() / "state.npz").path, b"cut")
        die()

    summary = supervise(run := new_run(), Workers(nodes, {(1, 12): damage_and_die}), nodes)
    assert starts(run)[1] == (2, (1, 5)) and "0001-0000000010" in summary.events[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_stops(new_run, nodes, number):
    run = new_run()
    script = {(1, 7): until_asked(run, lambda: os.kill(os.getpid(), number))}
    summary = supervise(run, Workers(nodes, script), nodes)
    assert (summary.status, summary.step) == ("stopped", 8)
    assert run.checkpoints.origin(run.checkpoints.latest()) == (1, 8)


def test_nodes_that_are_drained_come_and_die(new_run, nodes):
    run = new_run()
    script = {
        (1, 2): until_asked(run, lambda: nodes.leaving.add("a")),
        (2, 6): until_asked(run, lambda: nodes.up.append("c")),
        (3, 12): lambda: (nodes.up.remove("c"), die()),
    }
    summary = supervise(run, Workers(nodes, script), nodes, fewest=1)
    assert starts(run) == [(2, None), (1, (1, 3)), (2, (2, 7)), (1, (3, 10))]
    assert (summary.status, summary.workers, summary.restarts) == ("finished", 1, 1)
    assert {Attempt(run, n).plan().micro_batch_size for n in (1, 2, 3, 4)} == {17}


def test_it_queues_for_room_and_fails_if_none_comes(new_run):
    nodes, run = Nodes("a"), new_run(recovery__queue_timeout=0.2)
    summary = supervise(run, Workers(nodes, {}), nodes)
    assert (summary.status, summary.failure.code) == ("failed", "queue_timeout")
    assert not Standing(Trial(index=0, params={}, draw={}), run, summary).is_over  # in a sweep

    run = new_run()
    waiting = lambda: run.summary().status == "queued" and run.summary().message  # noqa: E731
    threading.Thread(target=lambda: (wait_until(waiting), nodes.up.append("b"))).start()
    assert supervise(run, Workers(nodes, {}), nodes).status == "finished"


def test_losing_the_room_to_another_run_is_no_restart(new_run, nodes):
    class Late(Workers):
        def run(self, attempt, plan):
            if attempt.number == 1:
                raise NoRoom("the group didn't start")
            super().run(attempt, plan)

    summary = supervise(new_run(), Late(nodes, {}), nodes)
    assert (summary.status, summary.attempt, summary.restarts) == ("finished", 2, 0)


def test_a_superseded_driver_writes_nothing_more(new_run, nodes):
    run = new_run()
    script = {(1, 7): lambda: run.claim_attempt(1, run.config())}
    with pytest.raises(Superseded):
        supervise(run, Workers(nodes, script), nodes)
    assert (run.summary().attempt, run.summary().status) == (2, "queued")
    assert run.last_attempt().plan() is None


def test_out_of_memory_halves_the_micro_batch_and_goes_on(new_run, nodes):
    script = {(n, 1): lambda size=size: die(OutOfMemory(size)) for n, size in [(1, 17), (2, 9)]}
    summary = supervise(run := new_run(recovery__max_restarts=0), Workers(nodes, script), nodes)
    assert (summary.status, summary.restarts, run.config().micro_batch_size) == ("finished", 0, 5)
    assert [Attempt(run, n).plan().micro_batch_size for n in (1, 2, 3)] == [17, 9, 5]
    assert len(summary.events) == 2

    summary = supervise(new_run(), Workers(nodes, {(1, 1): lambda: die(OutOfMemory(1))}), nodes)
    assert (summary.status, summary.failure.code) == ("failed", "out_of_memory")


def test_a_first_all_reduce_that_hangs_fails_once_with_the_remedies(new_run, nodes):
    class Apart(Workers):
        def run(self, attempt, plan):
            for rank in range(2):
                attempt.save_report(WorkerReport(rank=rank, phase="meeting", updated=1))
            self.hang()

    summary = supervise(new_run(recovery__meet_timeout=0.2), workers := Apart(nodes, {}), nodes)
    assert (summary.status, summary.attempt, workers.killed) == ("failed", 1, [[0, 1]])
    assert summary.failure.code == "workers_never_met" and "NCCL_SOCKET_IFNAME" in summary.message
