"""Windows and Freezes at the command line: the flag that overrides them, and the check for `apply` and `destroy`."""

from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import click

from reconciler.api import times
from reconciler.api.approval import ApprovedOwner
from reconciler.api.names import API_VERSION
from reconciler.api.objects import Json
from reconciler.api.windows import LONGEST_REASON, WindowOverrideSpec
from reconciler.cli import terminal
from reconciler.errors import InvalidInputError
from reconciler.kube.client import WINDOW_OVERRIDES, Client
from reconciler.kube.freezes import list_freezes, namespace_labels
from reconciler.kube.transport import ApiError
from reconciler.plan.windows import Calendar, PlannedNamespaces, WindowState, selecting, state_at
from reconciler.report.environment import next_opening

if TYPE_CHECKING:
    from reconciler.engine.context import Context


def _reason(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not 0 < len(value.strip()) <= LONGEST_REASON:
        raise click.BadParameter(f"give a reason of 1 to {LONGEST_REASON} characters, for the change log")
    return value and value.strip()


with_override = click.option(
    "--override-window",
    "override",
    metavar="REASON",
    callback=_reason,
    help="Pass a closed window or a Freeze. It needs the right to create WindowOverrides, and is logged.",
)


def override_of(metadata: Json, owner: ApprovedOwner, plan_id: str, reason: str) -> Json:
    spec = WindowOverrideSpec(owner=owner, plan=plan_id, reason=reason).to_json()
    return {"apiVersion": API_VERSION, "kind": WINDOW_OVERRIDES.kind, "metadata": metadata, "spec": spec}


def require_the_right(cluster: Client, override: Json) -> None:
    try:
        cluster.create(WINDOW_OVERRIDES, override, dry_run=True)
    except ApiError as error:
        if error.code != 403:
            raise
        raise InvalidInputError(
            f"nothing was done: --override-window needs the right to create {WINDOW_OVERRIDES.plural} in the namespace "
            f"{override['metadata']['namespace']}, which the chart's role reconciler-override gives. {error.message}"
        ) from None


@dataclass
class WindowGuard:
    """With no daemon to wait for the opening, a closed window is an error. Once let through, a command finishes."""

    context: "Context"
    override: str | None
    has_passed: bool = False
    used_override: str | None = None

    def __call__(self, namespaces: PlannedNamespaces) -> WindowState:
        if not self.has_passed and (window := self._window(namespaces)).closed_because:
            self._pass_by_override(window)
        self.has_passed = True
        return WindowState()

    def _window(self, namespaces: PlannedNamespaces) -> WindowState:
        context, cluster = self.context, self.context.home or self.context.cluster
        try:
            freezes = list_freezes(cluster)
        except ApiError as error:
            if error.code != 403:
                raise
            terminal.note("You may not list Freezes, so this command does not know whether one is in force.")
            freezes = []
        selected = selecting(freezes, context.render.labels, namespaces, cache(partial(namespace_labels, cluster)))
        return state_at([Calendar(tuple(context.spec.windows)), *selected], times.now())

    def _pass_by_override(self, window: WindowState) -> None:
        owner, cluster = self.context.owner, self.context.home or self.context.cluster
        if not self.override:
            opening = next_opening(times.stamp(window.opens_at) if window.opens_at else None)
            raise InvalidInputError(
                f"{owner} is not changed, because {window.closed_because}. {opening} "
                'If it cannot wait, add --override-window "REASON".'
            )
        metadata = {"generateName": "apply-", "namespace": owner.namespace}
        try:
            require_the_right(
                cluster, override_of(metadata, ApprovedOwner(name=owner.name, uid="-"), "-", self.override)
            )
        except ApiError as error:
            if error.code != 404:  # Without our CRDs there is no such right, and the namespace may be yet to come.
                raise
        self.used_override = self.override
        terminal.note(f"This goes ahead by your override, though {window.closed_because}.")
