"""What the commands that need no daemon must know of an environment that has one."""

from reconciler.api.objects import Json, dig
from reconciler.cli.selection import Selection
from reconciler.engine.context import Context
from reconciler.errors import InvalidInputError
from reconciler.kube.client import ENVIRONMENTS
from reconciler.kube.transport import ApiError


def refuse_to_cross_the_daemon(selection: Selection, context: Context, *, applies: bool) -> None:
    owner, environment = context.owner, _resource_of(context)
    if environment and not dig(environment, "spec", "suspend"):
        raise InvalidInputError(
            f"the daemon manages {owner}, and would undo this. Commit the change instead, "
            f"or first run: reconciler suspend {owner.name} -n {owner.namespace}"
        )
    if applies and _guesses_the_target(selection) and (advice := _other_target(context, environment)):
        raise InvalidInputError(f"this would move every object. {advice}")


def notes_on_the_target(selection: Selection, context: Context) -> tuple[str, ...]:
    advice = _other_target(context, _resource_of(context)) if _guesses_the_target(selection) else None
    return (advice,) if advice else ()


def _guesses_the_target(selection: Selection) -> bool:
    return not (selection.filename or selection.target_namespace)


def _other_target(context: Context, environment: Json | None) -> str | None:
    owner, target = context.owner, dig(environment or {}, "spec", "target", "namespace")
    if target in (None, owner.namespace):
        return None
    return (
        f"The Environment {owner} deploys to {target}, not to {owner.namespace}. "
        f"Give its file with -f, or add --target-namespace {target}."
    )


def _resource_of(context: Context) -> Json | None:
    try:
        return context.cluster.get(ENVIRONMENTS, context.owner.namespace, context.owner.name)
    except ApiError as error:
        if error.code != 403:  # Then the record's lock still keeps the two apart.
            raise
        return None
