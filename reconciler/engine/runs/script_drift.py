"""The objects that scripts have made, as the daemon watches them and a diff compares them."""

from dataclasses import replace

from reconciler.api.objects import ObjectKey
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState
from reconciler.engine.live_secrets import learn_live
from reconciler.errors import UnknownKindError
from reconciler.kube.transport import ApiError
from reconciler.plan.model import Declared
from reconciler.plan.plan import Plan
from reconciler.plan.replicas import stop_switch
from reconciler.plan.snapshot import MADE_BY_A_SCRIPT
from reconciler.record.model import Record
from reconciler.sync.compare import Comparer


def made_by_scripts(record: Record) -> dict[ObjectKey, Declared]:
    """What a script does to its own objects is no drift, nor is it for a stopped environment's workloads to run."""
    found = (
        Declared.of(body, name, MADE_BY_A_SCRIPT)
        for name, runs in record.runs.items()
        if not runs.is_watch_paused
        for body in runs.found
    )
    return {declared.key: declared for declared in found if record.stopped is None or not stop_switch(declared.key)}


def with_script_drift(context: Context, desired: DesiredState, record: Record, plan: Plan) -> Plan:
    made, verdicts, notes = made_by_scripts(record), list(plan.verdicts), list(plan.notes)
    declared = {declared.key for release in desired.releases for declared in release.objects} | record.objects.keys()
    comparer = Comparer(context.cluster, context.owner, context.policy(record), made.get)
    comparer.on_live, unknown = lambda _, live: learn_live(context.masker, live), False
    for name, runs in record.runs.items():
        if name not in desired.components or desired.components[name].action != "apply":
            continue
        try:
            compared = comparer.compare(
                applied for applied in made.values() if applied.component == name and applied.key not in declared
            )
            gap = record.unwatched_scripts[name] if runs.is_watch_paused else ""
        except (ApiError, UnknownKindError) as error:
            compared, gap = [], str(error)
        drifted = [replace(verdict, writes=(), problem=None) for verdict in compared if verdict.state]
        verdicts, unknown = verdicts + drifted, unknown or bool(gap)
        notes += [f"The objects of the script {name} are not compared: {gap}"] if gap else []
        notes += [f"Only a run of {name} restores its objects: use apply --force or sync --force."] if drifted else []
    return replace(plan, verdicts=tuple(verdicts), notes=tuple(notes), incomplete=plan.incomplete or unknown)
