"""What a component changes in its objects once they are rendered."""

from typing import Self

from pydantic import model_validator

from reconciler.api.model import Model, Text


class ImageOverride(Model):
    """Replaces an image in every container."""

    name: Text
    """The image to replace, without its tag or digest."""
    new_image: Text
    """The whole new reference."""


class PatchTarget(Model):
    """The objects that a patch applies to, as in kustomize."""

    group: str | None = None
    """API group."""
    version: str | None = None
    """API version."""
    kind: str | None = None
    """Kind."""
    name: str | None = None
    """Name, or a regular expression."""
    namespace: str | None = None
    """Namespace."""
    label_selector: str | None = None
    """A label selector."""
    annotation_selector: str | None = None
    """An annotation selector."""


class Patch(Model):
    """A strategic merge patch or a JSON patch, in kustomize's form."""

    patch: Text | None = None
    """The patch as YAML text."""
    path: Text | None = None
    """Or a file that holds it, relative to the component's `path`."""
    target: PatchTarget | None = None
    """Needed for a JSON patch."""

    @model_validator(mode="after")
    def _has_one_body(self) -> Self:
        if (self.patch is None) == (self.path is None):
            raise ValueError("set either patch or path")
        return self


class Host(Model):
    """Rewrites the host in an Ingress's rules and TLS entries."""

    ingress: Text
    """The Ingress's name."""
    host: Text
    """The new host."""
