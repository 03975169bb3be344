"""The commands that ask something of the daemon."""

import secrets
from contextlib import suppress
from datetime import timedelta

import click

from reconciler.api import times
from reconciler.api.approval import ApprovalSpec, ApprovedOwner
from reconciler.api.environment import Snooze
from reconciler.api.model import seconds
from reconciler.api.names import API_VERSION, ENVIRONMENT_LABEL, SNOOZE_ANNOTATION
from reconciler.api.objects import dig
from reconciler.api.status import EnvironmentStatus, PendingPlan
from reconciler.cli import environments, terminal
from reconciler.cli.environments import Environment
from reconciler.cli.options import (
    ClusterAccess,
    Decorator,
    duration,
    examples,
    stacked,
    target_title,
    with_access,
    with_yes,
)
from reconciler.cli.status import with_everywhere, with_selector
from reconciler.cli.windows import override_of, require_the_right, with_override
from reconciler.errors import InvalidInputError, ReconcilerError, did_you_mean
from reconciler.kube.client import APPROVALS, WINDOW_OVERRIDES
from reconciler.kube.discovery import Resource
from reconciler.kube.transport import ApiError
from reconciler.report.environment import addressed, next_opening, plan_lines, short

_with_many: Decorator = stacked(
    [
        click.argument("name", required=False),
        click.option(
            "--all", "all_", is_flag=True, help="All in the namespace, or with -A in the cluster. Instances too."
        ),
        with_selector,
        with_everywhere,
        with_access,
    ]
)
_TERRAFORM = "Terraform"


@click.command(
    epilog=examples(
        "reconciler approve prod -n shop",
        "reconciler approve prod --plan 3fa81c07d2b94e55",
        'reconciler approve prod --override-window "the fix for the outage"',
        "reconciler approve clustertemplateinstance/baseline",
    )
)
@click.argument("name")
@click.option("--plan", "plan_id", metavar="ID", help="Approve only if this is the plan that waits.")
@with_override
@with_yes
@with_access
def approve(name: str, plan_id: str | None, override: str | None, yes: bool, access: ClusterAccess) -> None:
    """Show the plan that waits, and approve exactly that one.

    If what would be applied changes first, the approval is void. It needs the right to create Approvals, not the
    right to edit the Environment.
    """
    environment = environments.named(access, name)
    plan, reading = environment.status.pending_plan, f"reconciler status {addressed(environment.owner)}"
    if plan is None:
        raise InvalidInputError(f"{environment} has no plan that waits for approval. See: {reading}")
    if plan_id not in (None, plan.id):
        raise InvalidInputError(f"the plan that waits is {plan.id}, not {plan_id}. Read it with: {reading}")
    terminal.show(plan_lines(plan, environment.wording))
    if terminal.is_interactive() and not (yes or plan_id):
        where = target_title(environment.body["spec"].get("target") or {}, environment.cluster)
        terminal.confirm(f"This is {environment} in {where}. Approve it?")
    _approve(environment, plan, override)


@click.command(epilog=examples("reconciler sync prod -n shop", "reconciler sync templateinstance/redis -n team-a"))
@click.argument("name")
@click.option("--force", is_flag=True, help="Also run every script and Terraform plan again.")
@with_access
def sync(name: str, force: bool, access: ClusterAccess) -> None:
    """Fetch from Git now, retry what has failed, and undo drift that is not snoozed.

    A change from Git still needs its approval.
    """
    environment = environments.named(access, name)
    request = {"id": f"{times.stamp()}-{secrets.token_hex(2)}", "force": force or None}
    environment.patch_spec({"requests": {"sync": request}})
    terminal.say(f"Asked for a sync of {environment}.")
    if dig(environment.body, "spec", "suspend"):
        terminal.note("It is suspended, so nothing is applied until reconciler resume.")
    elif (plan := environment.status.pending_plan) and plan.window:
        terminal.note(f"Plan {plan.id} goes on waiting, because {plan.reason}.")


@click.command(epilog=examples('reconciler suspend prod --for 2h --reason "incident"', "reconciler suspend --all -A"))
@_with_many
@click.option("--reason", help="Shown in the status.")
@click.option("--for", "length", metavar="DURATION", callback=duration, help="How long. [default: until resume]")
def suspend(
    name: str | None,
    all_: bool,
    selector: str,
    everywhere: bool,
    access: ClusterAccess,
    reason: str | None,
    length: str | None,
) -> None:
    """The brake: stop applies, heals and prunes, also mid-rollout. Detection goes on."""
    if length is not None and seconds(length or "0s") < 1:
        raise click.BadParameter(
            "it should be at least 1s. To end a suspension, run reconciler resume.", param_hint="--for"
        )
    until = times.stamp(times.now() + timedelta(seconds=seconds(length))) if length else None
    for environment in _chosen(access, name, all_, selector, everywhere):
        spec = environment.body["spec"]
        end = times.parse_stamp(spec.get("suspendUntil"))
        if until and not name and spec.get("suspend") and (end is None or times.stamp(end) > until):
            terminal.say(f"{environment} stays suspended for longer, as it was. To shorten that, name it.")
            continue
        environment.patch_spec({"suspend": True, "suspendReason": reason, "suspendUntil": until})
        terminal.say(f"Suspended {environment}{f' until {until}' if until else ''}.")


@click.command(epilog=examples("reconciler resume prod", "reconciler resume -l tier=prod -A"))
@_with_many
def resume(name: str | None, all_: bool, selector: str, everywhere: bool, access: ClusterAccess) -> None:
    """End a suspension, or else a rollback.

    Where both hold, it ends only the suspension. --all and -l never end a rollback.
    """
    for environment in _chosen(access, name, all_, selector, everywhere):
        held_at = dig(environment.body, "spec", "requests", "rollback", "to")
        if dig(environment.body, "spec", "suspend"):
            environment.patch_spec({"suspend": None, "suspendReason": None, "suspendUntil": None})
            terminal.say(f"Resumed {environment}.")
        elif held_at and name:
            environment.patch_spec({"requests": {"rollback": None}})
            terminal.say(f"Ended the rollback of {environment} to revision {held_at}. It follows Git again.")
            continue
        else:
            terminal.say(f"{environment} is not suspended.")
        if held_at:
            command = f"reconciler resume {addressed(environment.owner)}"
            terminal.say(f"Its rollback to revision {held_at} still holds. To follow Git again, run: {command}")


@click.command(epilog=examples("reconciler stop staging -n shop"))
@click.argument("name")
@with_access
def stop(name: str, access: ClusterAccess) -> None:
    """Scale the workloads to zero and suspend the CronJobs. Stopped is not drift."""
    environment = environments.named(access, name, instances=False)
    environment.patch_spec({"stopped": True})
    terminal.say(f"Stopping {environment}.")


@click.command(epilog=examples("reconciler start staging -n shop"))
@click.argument("name")
@with_access
def start(name: str, access: ClusterAccess) -> None:
    """Bring back what stop scaled down, at the size that it had."""
    environment = environments.named(access, name, instances=False)
    environment.patch_spec({"stopped": None})
    terminal.say(f"Starting {environment}.")


@click.command(epilog=examples("reconciler rollback prod -n shop", "reconciler rollback prod --to 4"))
@click.argument("name")
@click.option("--to", type=int, metavar="N", help="A number from reconciler history. [default: the previous]")
@with_access
def rollback(name: str, to: int | None, access: ClusterAccess) -> None:
    """Apply an earlier revision from the record, without Git, and hold it until resume."""
    environment = environments.named(access, name, instances=False)
    status = environment.status
    revisions = {revision.number: revision for revision in status.history}
    to = to if to is not None else _previous(status)
    if to not in revisions:
        numbers = ", ".join(map(str, revisions))
        known = f"Its history has only: {numbers}." if revisions else "Nothing has been applied."
        raise InvalidInputError(
            f"{environment} has no {'earlier revision' if to is None else f'revision {to}'}. {known}"
        )
    environment.patch_spec({"requests": {"rollback": {"to": to}}})
    terminal.say(f"Rolling {environment} back to revision {to} ({short(revisions[to].revision)}).")
    terminal.say(f"It stays there, whatever is committed, until: reconciler resume {addressed(environment.owner)}")
    if dig(environment.body, "spec", "suspend"):
        terminal.note("It is suspended, so nothing is applied yet. The first resume ends only the suspension.")


def _previous(status: EnvironmentStatus) -> int | None:
    """A rollout that is stuck or has failed is in no history, so the one before it is the last entry."""
    if not status.history:
        return None
    last = status.history[-1]
    if status.unfinished_rollout and not status.requests.rollback:
        return last.number
    previous = (last.rollback_to or last.number) - 1
    return previous if previous >= status.history[0].number else None


def _chosen(access: ClusterAccess, name: str | None, all_: bool, selector: str, everywhere: bool) -> list[Environment]:
    if bool(name) == bool(all_ or selector):
        raise click.UsageError("Give NAME, --all or -l SELECTOR.")
    found = (
        [environments.named(access, name)]
        if name
        else environments.listed(access, everywhere=everywhere, selector=selector)
    )
    if not found:
        where = "any namespace" if everywhere else f"the namespace {access.own_namespace}. Try -n or -A"
        raise InvalidInputError(f"no Environment matches in {where}.")
    return found


def _approve(environment: Environment, plan: PendingPlan, reason_to_override: str | None) -> None:
    owner = ApprovedOwner(
        kind=environment.resource.kind, name=environment.name, uid=environment.body["metadata"]["uid"]
    )
    metadata = {
        "generateName": f"{environment.name[:40].rstrip('.-')}-{plan.id[:8]}-",
        "namespace": environment.namespace or dig(environment.body, "status", "daemonNamespace"),
    }
    # A deletion in the foreground would take the Approval away before the daemon has read it.
    if "deletionTimestamp" not in environment.body["metadata"]:
        metadata["ownerReferences"] = [{"apiVersion": API_VERSION} | owner.to_json()]
    override = override_of(metadata, owner, plan.id, reason_to_override) if reason_to_override and plan.window else None
    if override:
        require_the_right(environment.cluster, override)
    if plan.needs_approval or not override:
        spec = ApprovalSpec(owner=owner, plan=plan.id).to_json()
        environment.cluster.create(
            APPROVALS, {"apiVersion": API_VERSION, "kind": "Approval", "metadata": metadata, "spec": spec}
        )
    if override:
        environment.cluster.create(WINDOW_OVERRIDES, override)
    terminal.say(f"Approved plan {plan.id} of {environment}{', past the closed window' if override else ''}.", "green")
    if plan.window and not override:
        opening = next_opening(plan.window.opens_at)
        terminal.say(
            f'It will wait for the window to open. {opening} If it cannot wait, add --override-window "REASON".'
        )
    elif reason_to_override and not override:
        terminal.note("No window holds it, so nothing was overridden.")


@click.command(
    epilog=examples(
        'reconciler snooze prod deployment/web --for 2h --reason "more memory until the fix lands"',
        "reconciler snooze prod deployment/web --for 0s    # ends it",
    )
)
@click.argument("name")
@click.argument("subject", metavar="[KIND/OBJECT]", required=False)
@click.option(
    "--for", "length", metavar="DURATION", default="1h", show_default=True, callback=duration, help="How long."
)
@click.option("--reason", default="", help="Shown in the status.")
@with_access
def snooze(name: str, subject: str | None, length: str, reason: str, access: ClusterAccess) -> None:
    """Keep a hot fix: no heal and no alert, for one object or for all.

    Snooze first and then edit, or the edit may be healed in between.
    """
    environment, until = environments.named(access, name), times.now() + timedelta(seconds=seconds(length))
    kind, object_name = _subject_of(environment, subject) if subject else (None, None)
    new = Snooze(kind=kind, name=object_name, until=times.stamp(until), reason=reason)
    for attempts_left in reversed(range(5)):
        known = list(map(Snooze.parse, dig(environment.body, "spec", "requests", "snoozes") or ()))
        others = [snooze for snooze in known if (snooze.kind, snooze.name) != (kind, object_name)]
        in_force = [
            snooze.to_json() for snooze in (*others, new) if (times.parse_stamp(snooze.until) or until) > times.now()
        ]
        try:
            environment.patch_spec({"requests": {"snoozes": in_force}}, if_unchanged=True)
            break
        except ApiError as error:
            if error.code != 409 or not attempts_left:
                raise
            environment = environment.reread()
    what = f"{kind} {object_name} in {environment}" if kind else str(environment)
    if seconds(length):
        terminal.say(f"Snoozed {what} until {new.until}.")
        if subject and kind != _TERRAFORM:
            _warn_if_unknown(environment, subject)
    elif others != known:
        terminal.say(f"Ended the snooze of {what}.")
    else:
        terminal.say(
            f"Nothing was ended: this command set no snooze of {what}. The status lists the others. "
            f"To end an annotation's, remove {SNOOZE_ANNOTATION} from the object."
        )


def _subject_of(environment: Environment, subject: str) -> tuple[str, str]:
    kind, _, name = subject.partition("/")
    if not kind or not name:
        raise click.UsageError(f"Name the object as KIND/OBJECT, such as deployment/{subject.strip('/')}.")
    return _TERRAFORM if kind.capitalize() == _TERRAFORM else environment.cluster.discovery.named(kind).kind, name


def _warn_if_unknown(environment: Environment, subject: str) -> None:
    """A misspelt name protects nothing, and the fix would be healed away."""
    typed, _, name = subject.partition("/")
    resource, target = environment.cluster.discovery.named(typed), dig(environment.body, "spec", "target") or {}
    kind, is_elsewhere = resource.kind, target.get("cluster") or target.get("kubeconfigFrom")
    if is_elsewhere or any((resource.kind, resource.name) == (kind, name) for resource in environment.status.drift):
        return
    names = _deployed(environment, resource, target.get("namespace") or environment.namespace)
    if names is not None and name not in names:
        hint = did_you_mean(name, names) or " Check the name."
        terminal.note(f"No {kind} {name} of {environment} was found, so this may protect nothing.{hint}")


def _deployed(environment: Environment, resource: Resource, usual_namespace: str) -> set[str] | None:
    """None if these rights cannot tell."""
    selector = f"{ENVIRONMENT_LABEL}={environment.owner.id}"
    for namespace in ("", usual_namespace):
        with suppress(ReconcilerError):
            found = environment.cluster.objects(resource, namespace, selector, metadata_only=True)
            return {body["metadata"]["name"] for body in found}
    return None
