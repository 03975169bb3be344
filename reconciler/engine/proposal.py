"""From the desired state, the record and the cluster to what would be done. Nothing here writes."""

from dataclasses import dataclass, field, replace

from reconciler.api.objects import AUTOSCALER, NAMESPACE, ObjectKey
from reconciler.engine import approval, validation
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredComponent, DesiredState
from reconciler.engine.field_lines import with_field_lines
from reconciler.engine.hooks import is_ours, refused_hooks, trigger_of
from reconciler.engine.live_secrets import learn_live, learn_referred
from reconciler.engine.notes import lasting_notes, waiting_notes
from reconciler.engine.orphans import orphans_of, with_destroyer, with_strays
from reconciler.engine.releases import changed_in
from reconciler.engine.runs.approval import PendingRun, destroys_of, pending_runs_of
from reconciler.engine.runs.inherited import earlier_runs
from reconciler.engine.targets import TargetPendingError
from reconciler.engine.validation import BlockingOrphans
from reconciler.errors import OwnershipError, ReconcilerError, combine
from reconciler.kube.client import NAMESPACES
from reconciler.plan import hand_edits
from reconciler.plan.declare import declare_namespace
from reconciler.plan.model import Change, Declared, RunChange, Verdict
from reconciler.plan.plan import Plan, listing_order
from reconciler.plan.prune import Orphan, may_outlive_its_component, reason_to_keep
from reconciler.plan.replicas import Autoscaler
from reconciler.plan.rollout_order import HookTrigger, hooks_run_by
from reconciler.plan.tracking import was_applied_by
from reconciler.record.model import Record, Release
from reconciler.record.runs import Runs
from reconciler.sync.compare import Comparer, autoscalers_among
from reconciler.sync.prune import judge_orphans


@dataclass(frozen=True)
class PlanScope:
    everything: bool = False
    """Also compare what Git has not changed, and so find drift."""
    will_write: bool = True
    record_is_known: bool = True
    """Otherwise the record is blank only because it is not consulted."""
    record_may_be_lost: bool = False
    """There is reason to think that something was applied, whatever the cluster shows of the declared objects."""
    prevalidated: frozenset[ObjectKey] = frozenset()
    """Their like has passed a dry run, so creating them needs none."""
    is_preview: bool = False
    """It is planned as for a write, but this pass makes none."""
    move: str = ""
    """Why deploying would strand the objects on record."""


@dataclass(frozen=True)
class Proposal:
    desired: DesiredState
    record: Record
    comparer: Comparer
    checked: validation.Checked
    starts: dict[str, HookTrigger | None]
    """The components with a release that is neither applied nor approved, and the hooks that it would run."""
    orphans: dict[ObjectKey, Orphan]
    removals: list[Verdict]
    plan: Plan
    held: approval.Held
    pending_runs: dict[str, PendingRun] = field(default_factory=dict)
    destroys: list[RunChange] = field(default_factory=list)
    """The scripts and modules that are to be destroyed."""
    move: str = ""
    left_out: tuple[ReconcilerError, ...] = ()
    """Why a planner has taken parts out of it."""

    @property
    def refusal(self) -> ReconcilerError | None:
        """Why none of it may be applied. A component that cannot be rendered holds up only its dependents."""
        return combine(error for error in self.plan.errors if error not in self.desired.errors)

    @property
    def deletions(self) -> list[Change]:
        return [*(verdict for verdict in self.removals if verdict.writes), *self.destroys]

    @property
    def runs_hooks(self) -> bool:
        return any(hooks_run_by(self.starts.get(release.component), release.hooks) for release in self.desired.releases)


def propose(context: Context, desired: DesiredState, record: Record, scope: PlanScope) -> Proposal:
    fresh = [release for release in _unblocked(desired) if _is_fresh(release, record)]
    wanted = [declared for release in desired.releases for declared in release.objects]
    leaving = _leaving_autoscalers(context, desired, record)
    comparer = Comparer(
        context.cluster,
        context.owner,
        context.policy(record),
        record.objects.get,
        scope.will_write,
        autoscalers_among(wanted, (declared.key for declared in leaving)),
        on_live=lambda _, live: learn_live(context.masker, live),
        progress=context.progress,
        prevalidated=scope.prevalidated,
        predecessors={declared.key: declared for release in desired.releases for declared in release.leftovers},
    )
    changed = [declared for release in fresh for declared in changed_in(release, record)]
    # A workload whose autoscaler leaves goes back to Git's count in the same plan.
    freed = {Autoscaler.of(declared.body()).target for declared in leaving if declared.key not in record.deletions}
    changed += (
        [declared for declared in wanted if declared.key in freed and record.objects.get(declared.key) == declared]
        if freed
        else []
    )
    namespaces = (
        _namespaces_to_create(context, desired, record, scope) if fresh or record.rollouts or scope.everything else []
    )
    checked = validation.check(comparer, (wanted if scope.everything else changed) + namespaces)
    learn_referred(context.masker, context.cluster, checked.verdicts.values(), wanted)
    was_applied = any(map(is_ours, checked.verdicts.values()))
    has_target = not isinstance(context.target_error, TargetPendingError)
    earlier = _scripts_that_may_have_run(context, record, checked, scope)
    is_lost = record.is_blank and (was_applied or scope.record_may_be_lost or bool(earlier))
    if (is_lost or record.unsearched) and scope.record_is_known and has_target:
        record = with_strays(context, desired, record)
    record = replace(record, runs={**record.runs, **earlier}) if earlier else record
    orphans = _without_aliases(orphans_of(context, desired, record), wanted, record, checked)
    removals = judge_orphans(
        context.cluster, context.owner, orphans, comparer.policy, lambda live: learn_live(context.masker, live)
    )
    removals = with_destroyer(context, desired, removals)
    destroys = with_destroyer(context, desired, destroys_of(context, desired, record))
    checked = BlockingOrphans(comparer, removals).allowing_for(checked)
    starts = {
        release.component: trigger_of(release, record, checked.verdicts, rolls_back=bool(desired.rollback_to))
        for release in fresh
    }
    hooks = [hook for release in fresh for hook in hooks_run_by(starts[release.component], release.hooks)]
    compared = with_field_lines(context, [*checked.verdicts.values(), *refused_hooks(context.cluster, hooks)])
    pending_runs = pending_runs_of(context, desired, record, starts)
    objects = _worth_showing(compared, removals, record)
    runs = [*(change for pending_run in pending_runs.values() for change in pending_run.verdicts), *destroys]
    plan = _plan(context, desired, record, objects, runs, starts, scope)
    held = approval.held(context, desired, record, plan, starts, objects, removals, pending_runs, destroys, scope.move)
    if held.plan and any(pending_run.precedes_a_loss for pending_run in pending_runs.values()):
        held = replace(held, plan=replace(held.plan, risky_deletion=True))
    plan = replace(held.plan, verdicts=plan.verdicts) if held.plan else plan
    return Proposal(
        desired, record, comparer, checked, starts, orphans, removals, plan, held, pending_runs, destroys, scope.move
    )


def _without_aliases(
    orphans: dict[ObjectKey, Orphan], wanted: list[Declared], record: Record, checked: validation.Checked
) -> dict[ObjectKey, Orphan]:
    """Two API groups may serve one object. With no UID, its old name leaves the record and nothing is deleted."""
    if not orphans:
        return orphans
    alive = {verdict.uid for verdict in checked.verdicts.values()} | {
        record.uids.get(declared.key) for declared in wanted
    }
    return {key: replace(orphan, uid="") if orphan.uid in alive else orphan for key, orphan in orphans.items()}


def _scripts_that_may_have_run(
    context: Context, record: Record, checked: validation.Checked, scope: PlanScope
) -> dict[str, Runs]:
    """A destroy always reckons with a lost record, and leaves the objects that hold data. Neither shows a loss."""
    ours = (verdict.declared for verdict in checked.verdicts.values() if is_ours(verdict))
    is_lost = record.is_blank and (scope.record_may_be_lost or not all(map(may_outlive_its_component, ours)))
    return earlier_runs(context, record, is_lost=is_lost and not context.spec.teardown) if scope.record_is_known else {}


def is_applied(component: DesiredComponent, record: Record) -> bool:
    done = record.releases.get(component.name)
    if component.release is None or done is None or component.name in record.rollouts:
        return False
    return done.digest == component.release.digest and not _lags(component.release, record)


def _lags(release: Release, record: Record) -> bool:
    if release.recipe:
        runs = record.runs.get(release.component)
        return runs is None or runs.deployed != release.recipe.purpose
    return bool(changed_in(release, record))


def _is_fresh(release: Release, record: Record) -> bool:
    if rollout := record.rollouts.get(release.component):
        return rollout.trigger == "delete" or rollout.release.digest != release.digest
    done = record.releases.get(release.component)
    return done is None or done.digest != release.digest or _lags(release, record)


def _leaving_autoscalers(context: Context, desired: DesiredState, record: Record) -> list[Declared]:
    if not any(key.group_kind == AUTOSCALER for key in record.objects):
        return []
    return [
        orphan.applied
        for key, orphan in orphans_of(context, desired, record).items()
        if key.group_kind == AUTOSCALER and key in record.objects
        if not reason_to_keep(orphan.removal, orphan.applied, orphan.applied.body())
    ]


def _unblocked(desired: DesiredState) -> list[Release]:
    """A component that comes after an unknown one gets a later plan."""
    blocked: set[str] = set()
    for name, component in desired.components.items():
        if component.action == "apply" and (component.is_unknown or blocked.intersection(component.traits.depends_on)):
            blocked.add(name)
    return [release for release in desired.releases if release.component not in blocked]


def _namespaces_to_create(context: Context, desired: DesiredState, record: Record, scope: PlanScope) -> list[Declared]:
    """One that exists already is someone else's, so that environments can share it."""
    declared = {
        declared.key.name
        for release in desired.releases
        for declared in release.objects
        if declared.key.group_kind == NAMESPACE
    }
    wanted = {
        component.creates_namespace
        for component in desired.components.values()
        if component.creates_namespace and component.action == "apply"
    }

    def is_ours_to_make(namespace: Declared) -> bool:
        if namespace.key in record.objects:
            return scope.everything
        live = context.cluster.get(NAMESPACES, "", namespace.key.name)
        return live is None or was_applied_by(live, context.owner)

    return list(filter(is_ours_to_make, (declare_namespace(name, context.owner) for name in sorted(wanted - declared))))


def _worth_showing(compared: list[Verdict], removals: list[Verdict], record: Record) -> list[Verdict]:
    verdicts = [
        verdict for verdict in compared if verdict.state or verdict.adoptable or verdict.note or verdict.problem
    ]
    verdicts += [verdict for verdict in removals if verdict.state or (verdict.note and verdict.key in record.objects)]
    return verdicts


def _plan(
    context: Context,
    desired: DesiredState,
    record: Record,
    verdicts: list[Verdict],
    runs: list[RunChange],
    starts: dict[str, HookTrigger | None],
    scope: PlanScope,
) -> Plan:
    errors = [verdict.problem for verdict in verdicts if verdict.problem and _blocks(verdict, record, scope)]
    return Plan(
        context.owner,
        desired.revision,
        tuple(sorted([*verdicts, *runs], key=listing_order)),
        (
            *hand_edits.notes_on(hand_edits.overwritten(verdicts, record.objects)),
            *lasting_notes(desired, record, starts),
            *waiting_notes(desired),
        ),
        (*desired.errors, *errors),
        incomplete=any(
            component.is_unknown and component.action == "apply" for component in desired.components.values()
        ),
    )


def _blocks(verdict: Verdict, record: Record, scope: PlanScope) -> bool:
    """Drift that cannot be healed holds up no commit. To a mere report, another owner's object is no error either."""
    unchanged = record.objects.get(verdict.key) == verdict.declared
    if scope.will_write:
        return not (unchanged and (verdict.snoozed_until or verdict.state))
    return not isinstance(verdict.problem, OwnershipError) and not (unchanged and verdict.state)
