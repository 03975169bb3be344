"""Turns a script or a Terraform component into a release, as rendering does for manifests. It runs nothing."""

import base64
import posixpath
from collections.abc import Callable
from dataclasses import dataclass

from reconciler.api.component import Component, Source
from reconciler.api.objects import digest
from reconciler.api.runs import OverlayFiles, RepositoryFile
from reconciler.engine.context import Context
from reconciler.engine.files import Checkout, path_of
from reconciler.engine.runs import inputs, step_values
from reconciler.engine.runs.secrecy import secret_outputs
from reconciler.engine.variables import Variables
from reconciler.errors import InvalidInputError
from reconciler.record.model import Release
from reconciler.record.runs import Recipe
from reconciler.source.urls import identity, parse_url

_DECIDES_A_DEPLOY = {"type", "runner_image", "working_dir", "deploy", "export_variables", "outputs"}
_DECIDES_A_DEPLOY |= {"module", "overlay_data", "aws"}
_DECIDES_LATER_RUNS = {"start", "stop", "destroy", "drift_interval", "timeout"}


@dataclass(frozen=True)
class Recipes:
    context: Context
    variables: Variables
    open: Callable[[Source | None], Checkout]

    def release(self, listed: Component) -> Release:
        context, component = self.context, self.variables.resolved(listed)
        source = component.source or context.spec.source
        checkout = self.open(source) if source or context.files.stand_in or component.path else None
        path = path_of(component, source)
        values = self.variables.for_run(listed)
        values |= {one.name: self.variables.scoped_secret(one) for one in component.secrets}
        steps = step_values.steps_with_values(self.variables, listed)
        recipe = Recipe(
            component=component.model_copy(update={"destroy": False} if component.destroy is True else {}),
            steps=steps or None,
            overlay_data=step_values.overlays_for(self.variables, listed, component) or None,
            purpose="",
            variables=values,
            secrets=sorted(self.variables.secrets),
            secret_keys=self.variables.secret_keys(listed),
            source=source,
            commit=checkout.revision if checkout and checkout is not context.files.stand_in else None,
            path=path,
            files=self._files_digest(component, checkout, path) if checkout else "",
            namespace=self.variables.placement(listed).namespace or "",
            uses_target=self.variables.dependencies.uses_target(listed),
            sensitive=sorted(self._sensitive(component)),
            variables_file=self._variables_file(component, source),
            overlays={
                name: _encoded(data)
                for overlay in component.overlay_files
                for one in overlay.paths
                for name, data in inputs.contents(self._checkout_of(overlay, source), one).items()
            },
        )
        purpose = digest(
            component.model_dump(mode="json", include=_DECIDES_A_DEPLOY),
            recipe.model_dump(include={"variables", "files", "namespace", "variables_file", "overlays"}),
            context.spec.target.cluster,
        )
        later = component.model_dump(mode="json", include=_DECIDES_LATER_RUNS)
        whole = digest(purpose, later, source and [identity(source.repo), source.ref])
        noted = recipe.model_dump(mode="json", include={"source", "sensitive", "secret_keys", "uses_target"})
        origin = digest(whole, noted, recipe.commit is None, *step_values.unsafe_later(steps))
        recipe = recipe.model_copy(update={"purpose": purpose})
        return Release(component.name, origin, whole, secrets=tuple(recipe.secrets), recipe=recipe)

    def _files_digest(self, component: Component, checkout: Checkout, path: str) -> str:
        if component.module:
            if not component.module.source.startswith(("./", "../")):
                return ""
            path = posixpath.normpath(posixpath.join(path, component.module.source))
        elif component.type == "script" and component.path is None:
            return ""
        known, asked = self.context.memory.file_digests, (checkout.base, path, component.type)
        if known.get(component.name, (None, ""))[0] != asked:
            try:
                known[component.name] = asked, inputs.digest_of(checkout, path, with_modules=component.type != "script")
            except OSError as error:
                raise InvalidInputError(f"cannot be read: {error.strerror}", place=path) from None
        return known[component.name][1]

    def _sensitive(self, component: Component) -> set[str]:
        provider, output = self.context.spec.target.login
        if provider == component.name and component.type == "script" and output not in component.exports:
            raise InvalidInputError(f"target.kubeconfigFrom needs {output} in the exportVariables of {provider}")
        return secret_outputs(self.context, component)

    def _variables_file(self, component: Component, source: Source | None) -> str | None:
        if (file := component.variables_file) is None:
            return None
        found = inputs.contents(self._checkout_of(file, source), file.path)
        if list(found) != [posixpath.basename(file.path)]:
            raise InvalidInputError("variablesFile should be one file", place=file.path)
        return _encoded(*found.values())

    def _checkout_of(self, file: RepositoryFile | OverlayFiles, own: Source | None) -> Checkout:
        """The component's credentials go to no other host."""
        if file.source is None or (own and identity(file.source) == identity(own.repo)):
            return self.open(own and own.model_copy(update={"ref": file.ref or own.ref}))
        secret = own.secret_ref if own and _server_of(file.source) == _server_of(own.repo) else None
        return self.open(Source(repo=file.source, ref=file.ref or "HEAD", secret_ref=secret))


def _server_of(repo: str) -> tuple[str, str]:
    url = parse_url(repo)
    return url.scheme, url.host


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
