"""Renders a component into a release, once for each digest of its inputs."""

import hashlib
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from reconciler.api.component import Component, Source
from reconciler.api.names import GROUP
from reconciler.api.objects import CRD, SECRET, dig, digest, group_of
from reconciler.engine.context import Context
from reconciler.engine.field_lines import documents_of
from reconciler.engine.files import Checkout, Committed, Found, path_of
from reconciler.engine.late_kinds import declare_with_late_kinds
from reconciler.engine.lazy import Placeholders
from reconciler.engine.runs.recipes import Recipes
from reconciler.engine.takeover import takeover_warning
from reconciler.engine.variables import Variables
from reconciler.errors import InvalidInputError
from reconciler.masking import Masker
from reconciler.plan.declare import Destination, scopes_defined_by
from reconciler.plan.kinds import GroupKind
from reconciler.plan.model import Declared
from reconciler.plan.rollout_order import is_hook
from reconciler.plan.tracking import Visitor
from reconciler.record.model import Record, Release
from reconciler.render.culprits import at_culprits
from reconciler.render.prepare import file_references, prepare
from reconciler.render.request import Prepared, Request

# Raise it when the same files give different objects, so that recorded renders are not reused.
_DECLARATION_RULES = 1


class Renderer:
    def __init__(self, context: Context, record: Record, variables: Variables, held: ExitStack) -> None:
        self._context, self._record, self._variables, self._held = context, record, variables, held
        self._found: dict[str, Found] = {}
        self._checkouts: dict[str, Checkout] = {}
        self._scopes: dict[GroupKind, bool] = {}

    @property
    def files(self) -> Found | None:
        """The environment's own, or else the first that a component has."""
        return self._found.get(_name_of(self._context.spec.source)) or next(iter(self._found.values()), None)

    def references_in_files(self, component: Component) -> set[str]:
        if not component.interpolate or component.type != "manifests":
            return set()
        return file_references(self._request(self._variables.located(component), ""))

    def release(self, listed: Component) -> Release:
        before, runs = self._record.recipe_of(listed.name), self._record.runs.get(listed.name)
        if before and runs and runs.touched and before.component.type != listed.type:
            raise InvalidInputError(
                f"the component {listed.name} was deployed as type {before.component.type}. "
                "Destroy it first, or give the new one another name."
            )
        if listed.is_run:
            release = Recipes(self._context, self._variables, self._open).release(listed)
            for checkout in self._checkouts.values():  # Its variables and overlays may come from other repositories.
                checkout.confirm()
            return release
        component = self._variables.resolved(listed)
        if component.type == "image":
            return Release(component.name, "", "")
        placement = self._variables.placement(listed)
        destination = Destination(
            self._context.owner,
            component.name,
            placement.namespace or "",
            bool(placement.force_namespace),
            self._is_namespaced,
        )
        release = self._release_for(component, listed, destination)
        self._scopes |= scopes_defined_by(one.body() for one in release.objects if one.key.group_kind == CRD)
        teach(self._context.masker, release)
        return release

    def _release_for(self, component: Component, listed: Component, destination: Destination) -> Release:
        name, memory = destination.component, self._context.memory
        source = component.source or self._context.spec.source
        found = self._find(source) if _reads_the_repository(component) else None
        keys = self._age_keys(component)
        place = destination.namespace, destination.force_namespace, destination.owner
        asked = found and found.revision, source, component, keys, place
        if memory.requests.get(name) == asked and (release := self._known(name, memory.releases[name].inputs)):
            return release
        request = self._with_keys(self._request(component, destination.namespace), listed, keys)
        prepared = prepare(request)
        inputs = digest(_DECLARATION_RULES, prepared.digest, destination.namespace, destination.force_namespace)
        if isinstance(destination.owner, Visitor):
            inputs = digest(inputs, destination.owner.home)
        known = self._known(name, inputs)
        release = known or self._render(request, prepared, destination, inputs)
        # What each poll reads anew mends itself.
        if found and (prepared.self_contained or not known):
            self._open(source).confirm(whole=self._may_drop_objects(release))
        memory.releases[name] = release
        memory.requests[name] = asked if prepared.self_contained and isinstance(found, Committed) else None
        return release

    def _may_drop_objects(self, release: Release) -> bool:
        """Those of a component that is no longer listed count too, since this one may be its new name."""
        others = {one.name for one in self._context.components} - {release.component}
        held = {key for key, one in self._record.objects.items() if one.component and one.component not in others}
        return not held <= {one.key for one in release.objects}

    def _known(self, name: str, inputs: str) -> Release | None:
        rollout = self._record.rollouts.get(name)
        earlier = (
            rollout and rollout.release,
            self._record.releases.get(name),
            self._context.memory.releases.get(name),
        )
        return next((release for release in earlier if release and release.inputs == inputs), None)

    def _render(self, request: Request, prepared: Prepared, destination: Destination, inputs: str) -> Release:
        if not prepared.release:
            return self._run(prepared, destination, inputs)
        takeover = ""
        if destination.component not in self._record.releases:
            fresh = self._run(prepared, destination, inputs)
            takeover = takeover_warning(self._context, prepared.release, request.namespace, fresh.objects)
            if not takeover and not self._is_upgrade(destination.component, fresh):
                return fresh
        return replace(self._run(prepare(replace(request, upgrade=True)), destination, inputs), takeover=takeover)

    def _is_upgrade(self, name: str, release: Release) -> bool:
        """Though the record has no release of it: a takeover is under way, or the component was renamed."""
        rollout = self._record.rollouts.get(name)
        return (
            rollout.event == "upgrade" if rollout else any(one.key in self._record.objects for one in release.objects)
        )

    def _run(self, prepared: Prepared, destination: Destination, inputs: str) -> Release:
        name = destination.component
        self._context.memory.counts["renders"] += 1
        with (
            self._context.progress.task(f"Rendering {name}", None),
            at_culprits(partial(documents_of, self._context, name)),
        ):
            rendered = prepared.run()
            declared = declare_with_late_kinds(self._context.target, rendered.manifests, destination)
        hooks = tuple(filter(is_hook, declared))
        objects = tuple(one for one in declared if not is_hook(one)) if hooks else tuple(declared)
        secrets = tuple(sorted({*rendered.secrets, *self._variables.secrets}))
        return Release(name, inputs, content_digest(declared), objects, hooks, secrets, rendered.notes)

    def _request(self, component: Component, namespace: str) -> Request:
        context = self._context
        source = component.source or context.spec.source
        if _reads_the_repository(component):
            checkout = self._open(source)
            path = path_of(component, source, checkout)
        else:
            checkout, path = Checkout(context.cache_dir, context.cache_dir), "."
        request = Request(checkout.root, checkout.base, path, component, namespace, context.masker, context.cache_dir)
        return replace(request, reached=checkout.reached, environment=context.owner.name)

    def _age_keys(self, component: Component) -> tuple[str, ...]:
        context = self._context
        decryption = component.decryption or context.spec.decryption
        keys = context.secret(decryption.secret_ref.name).values() if decryption and not context.placeholders else ()
        return tuple(key.decode(errors="replace") for key in keys)

    def _with_keys(self, request: Request, listed: Component, age_keys: tuple[str, ...]) -> Request:
        context, component = self._context, request.component
        login = component.helm.secret_ref if component.helm else None
        return replace(
            request,
            scope=self._variables.scope(listed) if component.interpolate else None,
            variables=self._substitutes(listed) if component.substitute else None,
            cluster=context.target,
            hosts=context.hosts,
            chart_credentials=context.secret(login.name) if login else {},
            age_keys=age_keys,
            sealed=bool(component.decryption or context.spec.decryption) and context.placeholders,
        )

    def _substitutes(self, listed: Component) -> dict[str, Any]:
        values = Placeholders() if self._context.placeholders and self._context.spec.variables_from else {}
        values.update(self._variables.for_run(listed))
        return values

    def _find(self, source: Source | None) -> Found:
        name, context = _name_of(source), self._context
        if name not in self._found:
            self._found[name] = context.files.find(source, context.spec.source, context.credentials)
        return self._found[name]

    def _open(self, source: Source | None) -> Checkout:
        if (name := _name_of(source)) not in self._checkouts:
            self._checkouts[name] = self._find(source).open(self._held)
        return self._checkouts[name]

    def _is_namespaced(self, api_version: str, kind: str) -> bool:
        known = self._scopes.get((group_of(api_version), kind))
        return self._context.is_namespaced(api_version, kind) if known is None else known


def _name_of(source: Source | None) -> str:
    return source.model_dump_json() if source else ""


def _reads_the_repository(component: Component) -> bool:
    chart = component.helm
    return not (chart and chart.chart) or bool(chart.values_files) or any(patch.path for patch in component.patches)


def changed_in(release: Release, record: Record) -> list[Declared]:
    applied = record.objects
    return [one for one in release.objects if (before := applied.get(one.key)) is None or before.data != one.data]


def content_digest(objects: Iterable[Declared]) -> str:
    return hashlib.sha256(b"\n".join(sorted(declared.data for declared in objects))).hexdigest()


def teach_record(masker: Masker, record: Record) -> None:
    for release in (*record.releases.values(), *(rollout.release for rollout in record.rollouts.values())):
        teach(masker, release)
    for name, runs in record.runs.items():
        masker.learn(*runs.secrets, *(recipe.secrets if (recipe := record.recipe_of(name)) else ()))
        for body in (body for body in runs.found if body["kind"] == SECRET[1]):
            masker.learn_secret(body)


def teach(masker: Masker, release: Release) -> None:
    masker.learn(*release.secrets)
    for declared in (*release.objects, *release.hooks):
        if declared.key.kind == SECRET[1]:
            masker.learn_secret(declared.body())
        elif declared.key.group_kind == (GROUP, "Template"):
            held = dig(declared.body(), "resources", "manifests")
            for body in held if isinstance(held, list) else ():
                masker.learn_secret(body if dig(body, "kind") == SECRET[1] else {})
