"""The one exception to deleting last: an orphan that holds a port, an address or a limit in its successor's way."""

from collections.abc import Iterable
from dataclasses import replace

from reconciler.engine.validation import LIMITS, Checked, is_limited
from reconciler.errors import RefusedError
from reconciler.plan import allocations
from reconciler.plan.model import Declared, Verdict
from reconciler.sync import live as reading
from reconciler.sync.compare import Comparer

_MAY_BE_IN_THE_WAY = ("Service", "Ingress", *LIMITS)


class BlockingOrphans:
    def __init__(self, comparer: Comparer, removals: Iterable[Verdict]) -> None:
        self._comparer = comparer
        self._leaving = [verdict for verdict in removals if verdict.writes and verdict.key.kind in _MAY_BE_IN_THE_WAY]

    def allowing_for(self, checked: Checked) -> Checked:
        """What is refused only because of such an orphan is checked again once that has gone."""
        cleared = {
            key: replace(verdict, problem=None, unconfirmed=False)
            for key, verdict in checked.verdicts.items()
            if verdict.problem and self.in_the_way_of(verdict)
        }
        return Checked(checked.verdicts | cleared, checked.deferred.union(cleared))

    def in_the_way_of(self, verdict: Verdict) -> list[Verdict]:
        if not (self._leaving and verdict.state) or not isinstance(verdict.problem, RefusedError | None):
            return []
        if verdict.key.kind == "Service" and (holders := self._holders(verdict.declared)):
            return holders
        if is_limited(verdict):
            return [
                orphan
                for orphan in self._leaving
                if orphan.key.kind in LIMITS and orphan.key.namespace == verdict.key.namespace
            ]
        # An ingress controller's webhook names the Ingress that has the host already.
        words = verdict.problem.message.split() if verdict.problem and verdict.key.kind == "Ingress" else ()
        return [
            orphan for orphan in self._leaving if orphan.key.kind == "Ingress" and "/".join(orphan.key[2:]) in words
        ]

    def _holders(self, service: Declared) -> list[Verdict]:
        """None unless the rest of the Service is valid."""
        body, holders = service.body(), []
        for orphan in self._leaving if allocations.held_by(body) else ():
            live = reading.read_one(self._comparer.cluster, orphan.declared) if orphan.key.kind == "Service" else None
            if live and allocations.held_by(live) & allocations.held_by(body):
                body = allocations.without_those_of(body, live)
                holders.append(orphan)
        rest = Declared.of(body, service.component, service.origin)
        return holders if holders and not self._comparer.compare_one(rest).problem else []
