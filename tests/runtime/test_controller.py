import threading
from queue import SimpleQueue

import pytest
import structlog

from reconciler.api.objects import Owner
from reconciler.errors import ClusterError
from reconciler.runtime.controller import DONE, Controller, Result, Shutdown, note_progress
from reconciler.runtime.manager import Manager
from tests.support.fake_clock import FakeClock
from tests.support.waiting import eventually


def test_the_soonest_delay_wins():
    assert (Result.soonest(5, None, 0), Result.soonest(None)) == (Result(0), DONE)


@pytest.mark.parametrize(
    ("answers", "delays"),
    [
        ([Result(60), Result(5)], [60, 5]),
        ([ClusterError("down")] * 4, [1, 2, 4, 4]),
        ([ClusterError("down"), Result(9), ClusterError("down")], [1, 9, 1]),
        ([KeyError("a bug")], [30]),
    ],
)
def test_a_key_comes_back_when_its_result_or_its_failure_says(answers, delays):
    clock, calls, left = FakeClock(), SimpleQueue(), iter(answers)

    def reconcile(key):
        calls.put(key)
        answer = next(left, DONE) if key == "app" else DONE
        if isinstance(answer, Exception):
            raise answer
        return answer

    def reconciled():
        """The one worker takes keys in turn, so the second marker comes after all that was due."""
        keys = []
        for _ in range(2):
            controller.enqueue("marker")
            keys += iter(lambda: calls.get(timeout=30), "marker")
        return keys

    controller = Controller("test", reconcile, workers=1, clock=clock)
    controller.start()
    controller.enqueue("app")
    assert reconciled() == ["app"]
    for delay in delays:
        clock.advance(delay - 0.25)
        assert reconciled() == []
        clock.advance(0.5)
        assert reconciled() == ["app"]
    clock.advance(3600)
    assert reconciled() == []
    controller.close()


def test_workers_come_as_they_are_needed_and_go_again():
    together, contexts = threading.Barrier(7), []

    def reconcile(_):
        contexts.append(structlog.contextvars.get_contextvars()["item"])
        together.wait(30)
        return DONE

    controller = Controller("crowd", reconcile, workers=6, log_context=lambda key: {"item": key})
    controller.start()
    for key in range(6):
        controller.enqueue(key)
    together.wait(30)
    assert sorted(contexts) == list(range(6))
    eventually(lambda: sum(thread.name == "crowd" for thread in threading.enumerate()) == 2)
    controller.close()
    assert controller.join(30)


def test_liveness_fails_when_a_worker_is_stuck_and_not_while_its_calls_fail():
    failing, stuck = threading.Event(), threading.Event()

    def reconcile(_):
        while not failing.wait(0.01):
            note_progress()
        stuck.wait()
        return DONE

    controller = Controller("sync", reconcile, workers=1)
    controller.start()
    controller.enqueue(Owner("Environment", "shop", "prod"))
    eventually(lambda: controller.liveness_problem(-1))
    assert controller.liveness_problem(30) is None
    failing.set()
    assert "stuck on shop/prod" in eventually(lambda: controller.liveness_problem(0.5))
    stuck.set()
    eventually(lambda: controller.liveness_problem(-1) is None)
    controller.close()


def test_a_stop_halts_the_work_in_hand_drains_what_follows_it_and_then_cleans_up():
    manager, steps = Manager(None), []

    def write(key):
        steps.append(f"write {key}")
        manager.halted.wait(30)
        reports.enqueue(key)
        return DONE

    writes = manager.add(Controller("write", write, workers=1), Shutdown(0.01, halt_within=30))
    reports = Controller("report", lambda key: steps.append(f"report {key}") or DONE, workers=1)
    manager.add(reports, Shutdown(30, drain=True))
    manager.on_stop(lambda: steps.append("clean up"))
    assert manager.readiness_problem() == "starting"
    manager.start()
    writes.enqueue("one")
    writes.enqueue("two")
    eventually(lambda: steps)
    manager.stop()
    assert (steps, manager.halted.is_set()) == (["write one", "report one", "clean up"], True)
