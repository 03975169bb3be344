"""Declared objects that we create at most, and otherwise leave as they are."""

from collections.abc import Generator
from dataclasses import replace

from reconciler.api.objects import CRD, Json
from reconciler.plan import marks, tracking
from reconciler.plan.case import Case
from reconciler.plan.comparison import Comparison
from reconciler.plan.model import Verdict, Write
from reconciler.plan.ownership import Ownership
from reconciler.plan.replacement import DryRunResult


def applies_to(case: Case, body: Json) -> bool:
    if marks.first_on(marks.NEVER_APPLIED, body):
        return True
    if case.live is None or "deletionTimestamp" in case.live["metadata"]:
        return False
    if case.declared.origin.shared == "create" or marks.first_on(marks.ONLY_CREATED, body):
        return True
    return case.declared.is_shared and not _is_ours(case, body)


def left_alone(case: Case, body: Json) -> Generator[Write, DryRunResult, Verdict]:
    """With no UID unless it is ours, so that no prune reaches it."""
    verdict = case.quiet_verdict()
    if not _is_ours(case, body):
        verdict = replace(verdict, uid="")
    if mark := marks.first_on(marks.NEVER_APPLIED, body):
        return replace(verdict, note=f"is not applied: it is marked {mark}")
    if case.declared.key.group_kind != CRD or case.live is None or not case.declared.is_shared:
        return verdict
    compared = yield from Comparison(replace(case, applied=None), case.live, body).run()
    if not any(change.path[0] == "spec" for change in compared.fields):
        return verdict
    why = "helm.crds is create" if case.declared.origin.shared == "create" else "this environment did not make it"
    advice = "To overwrite it, set helm.crds: apply"
    return replace(verdict, note=f"differs from the chart's copy and is left as it is, since {why}. {advice}")


def _is_ours(case: Case, body: Json) -> bool:
    """One that we applied stays ours when somebody removes its label."""
    live = case.live
    if live is None or tracking.other_owner_of(live, body, case.owner):
        return False
    was_applied = case.applied is not None and Ownership.of(live).our_fields is not None
    return was_applied or tracking.has_label(live, case.owner)
