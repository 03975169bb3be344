"""The command that keeps a hot fix."""

from contextlib import suppress
from datetime import timedelta

import click

from reconciler.api import times
from reconciler.api.environment import Snooze
from reconciler.api.model import seconds
from reconciler.api.names import ENVIRONMENT_LABEL, SNOOZE_ANNOTATION
from reconciler.api.objects import dig
from reconciler.cli import environments, terminal
from reconciler.cli.environments import Environment
from reconciler.cli.options import ClusterAccess, duration, examples, with_access
from reconciler.errors import ReconcilerError, did_you_mean
from reconciler.kube.discovery import Resource
from reconciler.kube.transport import ApiError

_TERRAFORM = "Terraform"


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
