"""Runs hooks one after the other. It never waits: it starts what it can, and says what is still running."""

from collections.abc import Container
from dataclasses import dataclass, replace

from reconciler.api.names import ROLLOUT_ANNOTATION
from reconciler.api.objects import CRD, NAMESPACE, Json, ObjectKey, annotations_of, canonical, dig
from reconciler.engine.context import Context
from reconciler.engine.goal import Aim
from reconciler.errors import HookError, OwnershipError
from reconciler.kube.transport import ApiError
from reconciler.plan import one_offs, tracking
from reconciler.plan.health import HEALTHY, Health, health_of
from reconciler.plan.model import Declared
from reconciler.plan.prune import Removal, reason_to_keep
from reconciler.plan.refusal import Refusal
from reconciler.plan.rollout_order import Hook, Step, is_marked_as_hook
from reconciler.record.ledger import Ledger
from reconciler.record.model import Rollout
from reconciler.sync import health as live_health
from reconciler.sync import live as reading

STARTED, DONE = "started", "done"
RUNNABLE = ("Job", "Pod", "ClusterOperation")


@dataclass(frozen=True)
class HookRunner:
    context: Context
    ledger: Ledger
    aim: Aim

    def is_done(self, step: Step) -> bool:
        return all(self._rollout.hooks.get(_name(step, hook)) == DONE for hook in step.hooks)

    def advance(self, step: Step) -> str | None:
        """What is being waited for, or None once every hook has succeeded."""
        if self.is_done(step):
            return None
        for hook in step.hooks:
            if waiting := self._advance(_name(step, hook), hook):
                return waiting
        # A success has to be on record before the only other proof of it is deleted.
        self.ledger.checkpoint()
        for hook in reversed(step.hooks):
            if "hooksucceeded" in hook.delete_policies:
                self.remove(hook.declared)
        return None

    def remove(self, declared: Declared, removal: Removal = "prune") -> None:
        """By the rules for any orphan, except that the record lists no UID for a hook."""
        live = None if self.ledger.applied(declared.key) else reading.read_one(self.context.cluster, declared)
        if live and tracking.was_applied_by(live, self.context.owner) and not reason_to_keep(removal, declared, live):
            self._delete(declared, live)

    def forget(self, hooks: list[Declared], declared: Container[ObjectKey], removal: Removal | None = "prune") -> None:
        """Takes them off the record, and with a `removal` out of the cluster, unless another component has them."""
        for hook in hooks:
            if removal and hook.key not in declared:
                self.remove(hook, removal)
        gone = {hook.key for hook in hooks}
        self.ledger.update(
            lambda record: {"former_hooks": {key: one for key, one in record.former_hooks.items() if key not in gone}}
        )

    @property
    def _rollout(self) -> Rollout:
        rollout = self.ledger.rollout(self.aim.name)
        assert rollout is not None
        return rollout

    def _advance(self, name: str, hook: Hook) -> str | None:
        declared, state = hook.declared, self._rollout.hooks.get(name)
        if state == DONE:
            return None
        if state not in (None, STARTED):
            raise _failure(declared, state or "")
        if state is None and self._is_also_an_object(declared):
            self._set(name, DONE)
            return None
        token = f"{self._rollout.token}/{name.partition(':')[0]}"
        live = reading.read_one(self.context.cluster, declared)
        if state is None and not (live and annotations_of(live).get(ROLLOUT_ANNOTATION) == token):
            if live and self._make_way(declared, live):
                return self._waiting(name, hook, Health("Progressing", "its last run is being deleted"))
            live = self._create(declared, token)
            self.ledger.note_gone(declared.key)  # In case it was an ordinary object until now.
        health = _health(declared, live)
        self._set(name, DONE if health == HEALTHY else STARTED)
        return None if health == HEALTHY else self._waiting(name, hook, health)

    def _is_also_an_object(self, hook: Declared) -> bool:
        """Charts declare an account twice, so that it is there early on install. The applied one is left as it is."""
        applied = self.ledger.applied(hook.key)
        if applied is None:
            return False
        return applied.component != self.aim.name or any(one.key == hook.key for one in self._rollout.release.objects)

    def _make_way(self, declared: Declared, live: Json) -> bool:
        """Deletes the hook's last run, and says whether that lingers. What is to be kept is applied over instead."""
        owner = self.context.owner
        rival = tracking.rival_of(live, declared.body(), owner)
        if rival and rival.adopt_as not in self.context.spec.adopt_from:
            raise declared.error(OwnershipError, rival.refusal)
        if declared.key.kind not in RUNNABLE and reason_to_keep("prune", declared, live):
            return False
        if not (tracking.has_label(live, owner) or is_marked_as_hook(live)):
            raise declared.error(OwnershipError, "is a hook, and would replace an object that is none. Rename one.")
        return self._delete(declared, live)

    def _waiting(self, name: str, hook: Hook, health: Health) -> str:
        found, cluster = {hook.declared.key: health}, self.context.cluster
        timed_out = self.context.memory.waited((self._rollout.token, name)) > self.aim.timeout
        if health.state != "Failed" and not timed_out:
            return f"waits for the hook {hook.declared.key}"
        causes = live_health.causes_in_pods(cluster, found, [hook.declared]).values()
        what = health.message if health.state == "Failed" else f"not finished within {self.aim.timeout:g} s"
        why = self.context.masker.text("; ".join([what, *causes]))
        self._set(name, why)
        if "hookfailed" in hook.delete_policies:
            self.ledger.checkpoint()
            self.remove(hook.declared)
        raise _failure(hook.declared, why)

    def _create(self, declared: Declared, token: str) -> Json:
        cluster, key, body = self.context.cluster, declared.key, declared.body()
        body["metadata"]["annotations"][ROLLOUT_ANNOTATION] = token
        self.context.before_write(self.ledger)
        try:
            resource = cluster.discovery.require(declared.api_version, key.kind)
            return cluster.patch(resource, key.namespace, key.name, canonical(body), how="apply")
        except ApiError as error:
            raise Refusal.of(error.code, error.status).error(declared) from None

    def _delete(self, declared: Declared, live: Json) -> bool:
        """Whether it lingers. A Namespace or CRD is never deleted as a hook, since others' objects would go with it."""
        resource = reading.resource_of(self.context.cluster, declared)
        if resource is None or declared.key.group_kind in (NAMESPACE, CRD):
            return False
        self.context.before_write(self.ledger)
        return self.context.cluster.delete(
            resource, declared.key.namespace, declared.key.name, uid=live["metadata"]["uid"]
        )

    def _set(self, name: str, state: str) -> None:
        rollout = replace(self._rollout, hooks={**self._rollout.hooks, name: state})
        self.ledger.update(lambda record: {"rollouts": {**record.rollouts, self.aim.name: rollout}})


def _name(step: Step, hook: Hook) -> str:
    return f"{step.name}:{hook.declared.key}"


def _health(declared: Declared, live: Json | None) -> Health:
    if declared.key.kind not in RUNNABLE:
        return HEALTHY
    if live is None:
        return HEALTHY if one_offs.has_had_its_run(declared) else Health("Failed", "it was deleted before it finished")
    health = health_of(declared.key, live)
    still_runs = declared.key.kind == "Pod" and dig(live, "status", "phase") == "Running"
    return Health("Progressing") if still_runs else health


def _failure(declared: Declared, why: str) -> Exception:
    return declared.error(HookError, f"the hook failed: {why}. It runs again on sync, or when its inputs change.")
