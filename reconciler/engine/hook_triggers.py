"""Whether a new release is an install, an upgrade or a rollback, which decides the hooks that run."""

from collections.abc import Mapping

from reconciler.api.names import COMPONENT_LABEL
from reconciler.api.objects import ObjectKey
from reconciler.engine.releases import changed_in, content_digest
from reconciler.plan.model import Verdict
from reconciler.plan.prune import may_outlive_its_component
from reconciler.plan.rollout_order import HookTrigger
from reconciler.record.model import Record, Release


def trigger_of(
    release: Release, record: Record, verdicts: Mapping[ObjectKey, Verdict], *, rolls_back: bool
) -> HookTrigger | None:
    """None: nothing changes that a hook could care about."""
    done, rollout = record.releases.get(release.component), record.rollouts.get(release.component)
    changed = [verdicts[declared.key] for declared in changed_in(release, record)]
    changes = any(map(_changes_spec, changed))
    if done is not None:
        # A rollout that was cut short may have applied these objects and still owe their hooks.
        owes_hooks = rollout is not None and rollout.trigger is not None and release.digest != done.digest
        if changes or owes_hooks or not _has_same_parts(done, release):
            return "rollback" if rolls_back else "upgrade"
        return None
    if rollout is not None and rollout.trigger in ("install", "upgrade"):
        return rollout.trigger
    if _was_installed(release, record, changed):
        return "upgrade" if changes else None
    return "upgrade" if release.takeover else "install"


def is_ours(verdict: Verdict) -> bool:
    return bool(verdict.uid) and not verdict.adoptable


def _was_installed(release: Release, record: Record, changed: list[Verdict]) -> bool:
    """Under another name, or on a record that is lost. Either way, its install hooks have run."""
    found = (verdict.declared for verdict in changed if is_ours(verdict))
    return any(declared.key in record.objects for declared in release.objects) or not all(
        map(may_outlive_its_component, found)
    )


def _has_same_parts(done: Release, release: Release) -> bool:
    same_keys = {declared.key for declared in done.objects} == {declared.key for declared in release.objects}
    return same_keys and content_digest(done.hooks) == content_digest(release.hooks)


def _changes_spec(verdict: Verdict) -> bool:
    moved = ("metadata", "labels", COMPONENT_LABEL)
    return verdict.adoptable or verdict.state == "missing" or any(field.path != moved for field in verdict.fields)
