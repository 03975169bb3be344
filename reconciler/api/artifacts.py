"""Manifest and LocalArtifactSet: what a Kubespray release can install, and what an air-gapped site holds of it."""

from pydantic import Field

from reconciler.api.model import Model, Text

# Kubean's tools write these, so the resources that they generate need no new labels.
RELEASE_LABEL = "kubean.io/sprayRelease"
COMMIT_ANNOTATION = "kubean.io/sprayCommit"
DEFAULT_RELEASE = "master"


class Software(Model):
    """Versions of one component."""

    name: Text
    """Such as `kube` or `containerd`. Kubespray's variable for it is `NAME_version`."""
    version_range: list[str] = Field(default_factory=list)
    """Each version, spelled out. An empty list sets no limit."""


class Docker(Model):
    """Versions of Docker for one operating system."""

    os: Text
    """Such as `debian`."""
    version_range: list[str] = Field(default_factory=list)
    """Each version, spelled out."""


class SupportedSoftware(Software):
    """Versions of one component, with the default."""

    default_version: str = ""
    """What is installed when no version is asked for."""


class SupportedDocker(Docker):
    """Versions of Docker for one operating system, with the default."""

    default_version: str = ""
    """What is installed when no version is asked for."""


class ManifestSpec(Model):
    """What one Kubespray release supports. The label `kubean.io/sprayRelease` names the release."""

    kubespray_version: str = ""
    """Kubespray's commit or tag."""
    kubean_version: str = ""
    """The tag of Kubean's image that has it."""
    components: list[SupportedSoftware] = Field(default_factory=list)
    """The components that it can install."""
    docker: list[SupportedDocker] = Field(default_factory=list)
    """The versions of Docker that it can install."""


class LocalAvailable(Model):
    """All that the LocalArtifactSets of one release hold."""

    components: list[Software] = Field(default_factory=list)
    """By component."""
    docker: list[Docker] = Field(default_factory=list)
    """By operating system."""


class ManifestStatus(Model):
    """What can be installed without the internet."""

    local_available: LocalAvailable | None = None
    """Merged from the LocalArtifactSets of the same release. Absent when there is none."""


class ArtifactSetSpec(Model):
    """What one offline package holds. The label `kubean.io/sprayRelease` names its release."""

    arch: list[str] = Field(default_factory=list)
    """Its processor architectures."""
    kubespray: str = ""
    """The commit or tag of Kubespray that it was made for."""
    items: list[Software] = Field(default_factory=list)
    """The components that it holds."""
    docker: list[Docker] = Field(default_factory=list)
    """The versions of Docker that it holds."""
