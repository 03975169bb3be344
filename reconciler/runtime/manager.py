"""Holds the controllers, informers and schedule of one term of leadership. It starts them, and stops them in order."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from reconciler.api.objects import Json
from reconciler.kube.client import Client
from reconciler.kube.discovery import Resource
from reconciler.runtime.clock import Clock
from reconciler.runtime.controller import Controller, ControllerMetrics, Shutdown
from reconciler.runtime.informer import Informer, without_managed_fields
from reconciler.runtime.schedule import Schedule

K = TypeVar("K", bound=Hashable)


class Manager:
    def __init__(
        self,
        cluster: Client,
        namespaces: Sequence[str] = (),
        metrics: ControllerMetrics | None = None,
        clock: Clock | None = None,
    ) -> None:
        """Without `namespaces` it watches all."""
        self.cluster, self._namespaces, self.metrics, self.clock = cluster, namespaces, metrics, clock or Clock()
        self.schedule = Schedule()
        self.halted = threading.Event()
        """Once it is set, a reconcile should stop before its next write."""
        self._controllers: list[tuple[Controller[Any], Shutdown]] = []
        self._informers: dict[Resource, Informer] = {}
        self._last_calls: list[Callable[[], None]] = []
        self._cleanups: list[Callable[[], None]] = []
        self._has_started = False

    def add(self, controller: Controller[K], shutdown: Shutdown | None = None) -> Controller[K]:
        """Controllers are waited for in the order in which they were added."""
        self._controllers.append((controller, shutdown or Shutdown()))
        return controller

    def informer(
        self, resource: Resource, *, optional: bool = False, transform: Callable[[Json], Json] = without_managed_fields
    ) -> Informer:
        """One for each kind, shared by all who ask. The first to ask, before `start`, sets its options.

        A manager that is limited to some namespaces watches no cluster-scoped kind.
        """
        if resource not in self._informers:
            namespaces = ("",) if not self._namespaces else self._namespaces if resource.namespaced else ()
            self._informers[resource] = Informer(
                self.cluster, resource, namespaces, optional=optional, transform=transform
            )
        return self._informers[resource]

    def before_stop(self, last_call: Callable[[], None]) -> None:
        """It may still give work to a controller that drains."""
        self._last_calls.append(last_call)

    def on_stop(self, cleanup: Callable[[], None]) -> None:
        """It is called after the controllers and informers have stopped. What was added last comes first."""
        self._cleanups.append(cleanup)

    def start(self) -> None:
        self.schedule.start()
        for controller, _ in self._controllers:
            controller.start()
        for informer in self._informers.values():
            informer.start()
        self._has_started = True

    def readiness_problem(self) -> str | None:
        problems = (informer.problem for informer in self._informers.values() if not informer.optional)
        return next(filter(None, problems), None) if self._has_started else "starting"

    def liveness_problem(self, stuck_after: float) -> str | None:
        vital = (controller for controller, _ in self._controllers if controller.affects_liveness)
        return next(filter(None, (controller.liveness_problem(stuck_after) for controller in vital)), None)

    def stop(self) -> None:
        """The informers go on to the end, so that a suspension still stops the work in hand."""
        self.schedule.stop()
        for last_call in self._last_calls:
            last_call()
        for controller, shutdown in self._controllers:
            if not shutdown.drain:
                controller.close()
        for controller, shutdown in self._controllers:
            controller.close(drain=shutdown.drain)
            if not controller.join(shutdown.finish_within) and shutdown.halt_within:
                self.halted.set()
                controller.join(shutdown.halt_within)
        for informer in self._informers.values():
            informer.stop()
        for cleanup in reversed(self._cleanups):
            cleanup()
