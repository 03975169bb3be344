"""What the record holds of a script or a Terraform module. Each model is stored as its JSON."""

from typing import Any, Literal

from pydantic import Field

from reconciler.api.component import Component, Output, Source
from reconciler.api.model import Model
from reconciler.api.objects import Json
from reconciler.masking import texts_in

RunAction = Literal["deploy", "start", "stop", "destroy", "plan", "apply", "drift", "heal", "destroy-plan"]


class ScriptStep(Model):
    """A step whose references have become variables, so that their values are text."""

    title: str
    """With the values in place, for a person to read."""
    code: str
    values: dict[str, str] = Field(default_factory=dict, repr=False)


class Recipe(Model):
    """All that its runs need, so that they can be had after the component has left the spec."""

    component: Component
    """With its references replaced, but for those to its own outputs. That is what plans show and digests cover."""
    steps: dict[str, list[ScriptStep]] | None = Field(default=None, repr=False)
    """What runs in place of the component's steps, for each action that has a reference."""
    overlay_data: dict[str, str] | None = Field(default=None, repr=False)
    """Likewise for its `overlayData`, by name."""
    purpose: str
    """The digest of what a deploy depends on. While it is the same, no deploy is due."""
    variables: dict[str, Any] = Field(default_factory=dict, repr=False)
    secrets: list[str] = Field(default_factory=list, repr=False)
    secret_keys: dict[str, str] = Field(default_factory=dict)
    """`SECRET/KEY`, for each variable that was read straight from a Secret."""
    source: Source | None = None
    commit: str | None = None
    """None for files that were not read from a commit."""
    path: str = "."
    files: str = ""
    """The digest of the files under `path`."""
    outside_files: str | None = None
    """The digest of those that a module names outside its folder."""
    namespace: str
    uses_target: bool = True
    """False for what has to run before the target's credentials exist."""
    sensitive: list[str] = Field(default_factory=list)
    variables_file: str | None = Field(default=None, repr=False)
    overlays: dict[str, str] = Field(default_factory=dict, repr=False)
    """Like `variables_file`, in base64."""

    @property
    def is_script(self) -> bool:
        return self.component.type == "script"

    def steps_of(self, action: str) -> list[ScriptStep]:
        written = getattr(self.component, action)
        plain = [ScriptStep(title=text, code=text) for text in written] if isinstance(written, list) else []
        return (self.steps or {}).get(action, plain)

    def destroyed_by(self, steps: list[ScriptStep]) -> "Recipe":
        component = self.component.model_copy(update={"destroy": [step.title for step in steps]})
        return self.model_copy(update={"component": component, "steps": (self.steps or {}) | {"destroy": steps}})

    @property
    def declared_outputs(self) -> list[Output]:
        return [*self.component.outputs, *(Output(name=name, sensitive=True) for name in self.sensitive)]


class Attempt(Model):
    """A run that is on record before it starts, so that a restart finds it and starts no second one."""

    action: RunAction
    purpose: str
    token: str
    recipe: Recipe
    started: bool = False
    process: str | None = None
    """The CLI process that runs it. None for a Job."""
    alive_until: str | None = None
    """That process moves this on for as long as it lives."""


class RunFailure(Model):
    action: RunAction
    purpose: str
    message: str
    time: str


class Leftover(Model):
    """A Job whose result is on record, and which may not have been removed yet."""

    action: RunAction
    token: str


class SearchGap(Model):
    """Why the last search may have missed some of a script's objects."""

    message: str
    time: str


class Attribute(Model):
    path: str
    """Such as `metadata[0].labels.team`."""
    live: Any = None
    desired: Any = None
    drifted: bool = False
    """It was changed behind Terraform's back."""


class ResourceChange(Model):
    """What a plan does to one resource. Sensitive values are masked already."""

    address: str
    action: str
    drifted: bool = False
    """The resource is gone, or one of its attributes has drifted."""
    note: str = ""
    """For a move, an import, and a resource that only leaves the state. Each counts as an update."""
    attributes: list[Attribute] = Field(default_factory=list)


class SavedPlan(Model):
    made_by: RunAction
    purpose: str
    digest: str
    changes: list[ResourceChange]
    data: str = Field(repr=False)
    """In base64."""
    leaves_resources: bool | None = None
    """The state will list some once it is applied."""

    @property
    def destroys(self) -> list[str]:
        return [change.address for change in self.changes if change.action in ("delete", "replace")]


class Runs(Model):
    """Where one component's runs stand."""

    attempt: Attempt | None = None
    failure: RunFailure | None = None
    deployed: str = ""
    """The purpose of the last deploy, if it ran to its end."""
    touched: bool = False
    """A deploy has begun, so there may be something to destroy."""
    begun: Recipe | None = None
    """Of a deploy that has not led to a release."""
    stopped: bool = False
    outputs: dict[str, Any] = Field(default_factory=dict, repr=False)
    sensitive: list[str] = Field(default_factory=list)
    answered: str = ""
    """The id of the last sync request."""
    plan: SavedPlan | None = None
    approved: str = ""
    """The digest of the changes that may be applied."""
    checked_at: str | None = None
    heal_asked: bool = False
    search_due: bool = False
    found: list[Json] = Field(default_factory=list, repr=False)
    """The objects that its script labelled, as it left them."""
    found_before: list[Json] | None = Field(default=None, repr=False)
    """The same as they were when a run other than a deploy began, until the search that follows it."""
    search_gap: SearchGap | None = None
    successors: list[str] = Field(default_factory=list)
    """The components that arrived after the spec had given this one up."""
    leftover: Leftover | None = None
    former_names: list[str] | None = None
    """Oldest first."""
    may_have_run: bool | None = None
    """Of a script that is not `touched`: a record that is lost may have held a deploy of it."""
    unfinished: dict[str, str] | None = Field(default=None, repr=False)
    """What deploys that failed had exported. The script's `destroy` sees it, and no other component does."""
    unsaved: str | None = Field(default=None, repr=False)
    """In base64, the state that an apply could not store. Empty if it was too large to leave its Pod."""
    has_resources: bool | None = None
    """Its state listed some when it was last seen, so an empty state is the wrong one."""
    failed_jobs: list[str] | None = None
    """The latest, whose Pods are known to have ended."""
    dead_lock: str | None = None
    """The id of a lock on the state that one of those Pods has left behind."""

    @property
    def is_watch_paused(self) -> bool:
        """A run may have changed the script's objects, and no search has followed yet."""
        return self.search_due or bool(self.attempt and self.found)

    @property
    def secrets(self) -> list[str]:
        held = (self.outputs, self.unfinished or {})
        return [text for name in self.sensitive for values in held for text in texts_in(values.get(name))]

    def names_of(self, component: Component) -> list[str]:
        """All that it has had, oldest first. The spec's word serves when the record was lost."""
        former = (name for name in (*(self.former_names or ()), component.renamed_from) if name)
        return [*dict.fromkeys(name for name in former if name != component.name), component.name]

    def but(self, **changes: Any) -> "Runs":
        return self.model_copy(update=changes)

    def unsearched(self) -> "Runs":
        """With no objects on record, and none to look for."""
        return self.but(found=[], found_before=None, search_due=False, search_gap=None)
