"""The commands that ask something of the daemon."""

import secrets
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial

import click

from reconciler.api import times
from reconciler.api.environment import Snooze
from reconciler.api.model import seconds
from reconciler.api.names import ENVIRONMENT_LABEL, SNOOZE_ANNOTATION
from reconciler.api.objects import dig
from reconciler.backoff import Backoff
from reconciler.cli import environments, terminal
from reconciler.cli.environments import Environment
from reconciler.cli.options import (
    ClusterAccess,
    duration,
    examples,
    with_access,
    with_many,
)
from reconciler.errors import ReconcilerError, did_you_mean
from reconciler.kube.discovery import Resource
from reconciler.kube.transport import ApiError
from reconciler.report.environment import addressed

_TERRAFORM = "Terraform"
# A snooze often follows an edit, after which the daemon writes the status several times in a row.
_SNOOZE_ATTEMPTS, _SNOOZE_AGAIN = 10, Backoff(0.02, 1)


@click.command(
    epilog=examples(
        "reconciler sync prod -n shop",
        "reconciler sync -l stage=dev -A",
        "reconciler sync templateinstance/redis -n team-a",
    )
)
@with_many
@click.option("--force", is_flag=True, help="Also run every script and Terraform plan again.")
def sync(name: str | None, all_: bool, selector: str, everywhere: bool, access: ClusterAccess, force: bool) -> None:
    """Fetch from Git now, retry what has failed, and undo drift that is not snoozed.

    A change from Git still needs its approval.
    """
    environments.for_each(environments.chosen(access, name, all_, selector, everywhere), partial(_sync, force=force))


def _sync(environment: Environment, *, force: bool) -> None:
    request = {"id": f"{times.stamp()}-{secrets.token_hex(2)}", "force": force or None}
    environment.patch_spec({"requests": {"sync": request}})
    terminal.say(f"Asked for a sync of {environment}.")
    if dig(environment.body, "spec", "suspend"):
        terminal.note("It is suspended, so nothing is applied until reconciler resume.")
    elif (plan := environment.status.pending_plan) and plan.window:
        terminal.note(f"Plan {plan.id} goes on waiting, because {plan.reason}.")


@click.command(epilog=examples('reconciler suspend prod --for 2h --reason "incident"', "reconciler suspend --all -A"))
@with_many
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
    for environment in environments.chosen(access, name, all_, selector, everywhere):
        spec = environment.body["spec"]
        end = times.parse_stamp(spec.get("suspendUntil"))
        if until and not name and spec.get("suspend") and (end is None or times.stamp(end) > until):
            terminal.say(f"{environment} stays suspended for longer, as it was. To shorten that, name it.")
            continue
        environment.patch_spec({"suspend": True, "suspendReason": reason, "suspendUntil": until})
        terminal.say(f"Suspended {environment}{f' until {until}' if until else ''}.")


@click.command(epilog=examples("reconciler resume prod", "reconciler resume -l tier=prod -A"))
@with_many
def resume(name: str | None, all_: bool, selector: str, everywhere: bool, access: ClusterAccess) -> None:
    """End a suspension, or else a rollback.

    Where both hold, it ends only the suspension. --all and -l never end a rollback.
    """
    for environment in environments.chosen(access, name, all_, selector, everywhere):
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
    for attempt in range(1, _SNOOZE_ATTEMPTS + 1):
        known = list(map(Snooze.parse, dig(environment.body, "spec", "requests", "snoozes") or ()))
        others = [snooze for snooze in known if (snooze.kind, snooze.name) != (kind, object_name)]
        in_force = [
            snooze.to_json() for snooze in (*others, new) if (times.parse_stamp(snooze.until) or until) > times.now()
        ]
        try:
            environment.patch_spec({"requests": {"snoozes": in_force}}, if_unchanged=True)
            break
        except ApiError as error:
            if error.code != 409 or attempt == _SNOOZE_ATTEMPTS:
                raise
            time.sleep(_SNOOZE_AGAIN.delay(attempt))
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
