"""Lets go of secret values that were rotated away long ago, of which an owner would otherwise hold ever more."""

import time
from collections.abc import Iterable

from reconciler.controllers.owner.state import OwnerState
from reconciler.engine.releases import learn_record, learn_release
from reconciler.report.resources import describe

# An old value can come back, as with `kubectl rollout undo`, so it has to be past both before it goes.
_UNUSED_FOR, _SPARED = 7 * 86400, 1000


def forget_old_secrets(owners: Iterable[OwnerState]) -> None:
    """First it uses all that the owner holds, which a suspended or quiet one may not have done for long."""
    for state in owners:
        masker, record, unused_since = state.masker, state.store.record, time.monotonic() - _UNUSED_FOR
        if not masker.surplus(unused_since, _SPARED):
            continue
        learn_record(masker, record)
        for release in list(state.memory.releases.values()):
            learn_release(masker, release)
        # These may be from a release that is on record no more.
        for declared in (*record.objects.values(), *record.kept.values(), *state.tracker.baseline.objects.values()):
            masker.text(declared.data.decode())
        findings = state.tracker.findings()
        for verdict in (*findings.drift.values(), *findings.undecided.values()):
            describe(verdict, masker)
        masker.forget(unused_since, _SPARED)
