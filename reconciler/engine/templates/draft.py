"""What each namespace of an instance should have. Only those whose inputs have changed are rendered."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from reconciler.api.model import seconds
from reconciler.api.names import MAIN_COMPONENT
from reconciler.api.objects import ObjectKey, digest
from reconciler.engine.causes import republished
from reconciler.engine.context import Context
from reconciler.engine.goal import Aim, Goal
from reconciler.engine.releases import content_digest
from reconciler.engine.templates.blueprint import Blueprint
from reconciler.engine.templates.shares import Share, recorded_shares, releases_on, shares_of
from reconciler.errors import InvalidInputError, ReconcilerError, RenderError, drop_frames
from reconciler.kube.parallel import concurrently
from reconciler.kube.transport import UnreachableError
from reconciler.plan.model import Declared
from reconciler.record.model import Member, Record, Release, Traits
from reconciler.render.templates.parameters import Namespace

_CHARTS_AT_ONCE = 4


@dataclass(frozen=True)
class Failure:
    error: ReconcilerError
    attempt: str
    """What was tried. With another one it is tried again at once. Empty for a namespace that is leaving."""

    def __post_init__(self) -> None:
        drop_frames(self.error)


@dataclass
class Draft:
    namespaces: Mapping[str, Namespace] = field(default_factory=dict)
    """Those that the instance is for. One that has no share in `wanted` keeps what it has."""
    wanted: dict[str, Share] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    attempts: dict[str, str] = field(default_factory=dict)
    """The inputs with the Template's revision, any edit of which may mend a failure."""
    notes: set[str] = field(default_factory=set)
    secrets: set[str] = field(default_factory=set)
    pins: Mapping[str, str] = field(default_factory=dict)
    revision: str | None = None
    follows: bool = True

    @property
    def errors(self) -> list[ReconcilerError]:
        return [
            ReconcilerError(str(failure.error), place=f"in {name}") for name, failure in sorted(self.failures.items())
        ]

    def fail(self, name: str, error: ReconcilerError) -> None:
        self.wanted.pop(name, None)
        self.failures.setdefault(name, Failure(error, self.attempts.get(name, "")))

    def goal(
        self, context: Context, recorded: Mapping[str, Share], selector: str, leaving: Iterable[Member] = ()
    ) -> Goal:
        """`selector` is the digest of the one that is in force, and `leaving` are members that wait for approval."""
        staying = (self.namespaces.keys() | self.failures.keys()) - self.wanted.keys()
        # A fresh render comes last, and so decides an object that several namespaces share.
        shares = [*(self._kept(recorded[name]) for name in sorted(staying & recorded.keys())), *self.wanted.values()]
        objects = tuple({declared.key: declared for share in shares for declared in share.objects}.values())
        members = tuple(sorted([*(share.member for share in shares), *leaving], key=lambda member: member.name))
        inputs = f"{selector}:{digest([(member.name, member.uid, member.inputs) for member in members])}"
        notes, secrets = tuple(sorted(self.notes)), tuple(sorted(self.secrets))
        release = Release(MAIN_COMPONENT, inputs, content_digest(objects), objects, (), secrets, notes, members=members)
        release = replace(release, pins=self.pins)
        aim = Aim(MAIN_COMPONENT, "apply", Traits(), True, seconds(context.spec.timeout), release=release)
        return Goal({MAIN_COMPONENT: aim}, self.revision)

    def _kept(self, share: Share) -> Share:
        live = self.namespaces.get(share.member.name)
        if live is None or live.uid == share.member.uid:
            return share
        return replace(share, member=replace(share.member, uid=live.uid, inputs=""))


def selector_of(record: Record) -> str | None:
    """The digest of the selector that was last applied in full."""
    done = record.releases.get(MAIN_COMPONENT)
    return done.inputs.partition(":")[0] if done else None


def draft_of(
    context: Context,
    make_blueprint: Callable[[], Blueprint],
    namespaces: Mapping[str, Namespace],
    record: Record,
    failed: Mapping[str, Failure],
    *,
    follows: bool,
) -> Draft:
    """The namespaces that have `failed` are not tried again with the same inputs."""
    recorded, releases = recorded_shares(record), [*releases_on(record), *context.memory.releases.values()]
    filled = {name for name, share in recorded.items() if name in namespaces and _was_filled(share, namespaces[name])}
    draft = Draft(namespaces, follows=follows, notes={note for release in releases[:1] for note in release.notes})
    draft.pins = releases[0].pins if releases else {}
    draft.secrets = {secret for release in releases for secret in release.secrets}
    if not follows and namespaces and filled == namespaces.keys():
        draft.failures = {
            name: failure for name, failure in failed.items() if name not in namespaces and not failure.attempt
        }
        return draft  # Whatever has become of the Template since.
    blueprint = make_blueprint()
    draft.pins = blueprint.pins
    if changed := republished(draft.pins, *releases):
        raise InvalidInputError(
            f"{changed}. Nothing is changed. To deploy it all the same, edit the Template's resources."
        )
    draft.revision = blueprint.revision if follows else None
    draft.inputs = {name: blueprint.inputs(namespace) for name, namespace in namespaces.items()}
    draft.attempts = {name: f"{blueprint.revision} {inputs}" for name, inputs in draft.inputs.items()}
    draft.failures = {
        name: failure for name, failure in failed.items() if failure.attempt == draft.attempts.get(name, "")
    }
    earlier = [recorded, *(shares_of(release.members, release.objects) for release in releases)]
    unknown = []
    for name in sorted(namespaces.keys() - draft.failures.keys() - (set() if follows else filled)):
        known = (shares[name] for shares in earlier if name in shares)
        if share := next(
            (share for share in known if share == Share.of(namespaces[name], draft.inputs[name], share.objects)), None
        ):
            draft.wanted[name] = share.of_chart(blueprint.cause(namespaces[name]), share.member.revision)
        else:
            unknown.append(name)
    if len(unknown) == len(namespaces):
        draft.notes, draft.secrets = set(), set()
    # A record before version 3 names no cause, but an earlier pass of this process may have.
    before = {
        name: next(
            (shares[name] for shares in earlier if shares.get(name) == recorded[name] and shares[name].member.cause),
            recorded[name],
        )
        for name in filled.intersection(unknown)
    }
    _render(context, blueprint, draft, unknown, before)
    if not follows:
        _leave_shared_alone(blueprint, draft, {name: recorded[name] for name in filled})
    _refuse_rivals(draft, recorded, record)
    return draft


def _was_filled(share: Share, namespace: Namespace) -> bool:
    return bool(share.member.inputs) and share.member.uid == namespace.uid


def _render(
    context: Context, blueprint: Blueprint, draft: Draft, names: list[str], before: Mapping[str, Share]
) -> None:
    def render(name: str) -> None:
        namespace = draft.namespaces[name]
        try:
            release = blueprint.release(namespace, before[name].release if name in before else None)
        except UnreachableError:
            raise
        except ReconcilerError as error:
            draft.fail(name, error)
        else:
            share = Share.of(namespace, draft.inputs[name], release.objects)
            # A record before version 3 does not say whether revision 1 was an install.
            revision = before[name].member.revision if name in before and release.revision == 1 else release.revision
            draft.wanted[name] = share.of_chart(release.cause, revision)
            draft.notes.update(release.notes)
            draft.secrets.update(release.secrets)
        advance()

    with context.progress.task("Rendering", len(names)) as advance:
        if blueprint.runs_helm:
            concurrently(render, names, _CHARTS_AT_ONCE)
        else:
            for name in names:
                render(name)


def _leave_shared_alone(blueprint: Blueprint, draft: Draft, filled: Mapping[str, Share]) -> None:
    """Without sync a newcomer takes a shared object as it stands, if only the Template has changed since."""
    holders = {key: name for name, share in filled.items() for key in share.member.elsewhere}
    standing = {declared.key: declared for name in set(holders.values()) for declared in filled[name].objects}

    @cache
    def as_of_now(holder: str) -> tuple[Declared, ...]:
        try:
            return blueprint.render(draft.namespaces[holder]).objects
        except (InvalidInputError, RenderError):
            return ()

    def is_outdated(declared: Declared) -> bool:
        return (
            declared.key in holders
            and standing.get(declared.key, declared) != declared
            and declared in as_of_now(holders[declared.key])
        )

    for name, share in draft.wanted.items():
        if any(map(is_outdated, share.objects)):
            objects = (standing[declared.key] if is_outdated(declared) else declared for declared in share.objects)
            # These inputs do not give these objects, so the share must not pass for their render once sync is on.
            stood = Share.of(draft.namespaces[name], digest(draft.inputs[name], "as it stood"), objects)
            draft.wanted[name] = stood.of_chart(share.member.cause, share.member.revision)


def _refuse_rivals(draft: Draft, recorded: Mapping[str, Share], record: Record) -> None:
    """Namespaces may share an object, such as a chart's CRD, while they agree on it. Else what is on record stands."""
    shared = {key for share in draft.wanted.values() for key in share.member.elsewhere}
    versions: dict[ObjectKey, dict[str, Declared]] = {}
    holders: dict[ObjectKey, set[str]] = {}
    for name in draft.namespaces if shared else ():
        for declared in draft.wanted[name].objects if name in draft.wanted else ():
            if declared.key in shared:
                versions.setdefault(declared.key, {})[name] = declared
        for declared in recorded[name].objects if name in recorded else ():
            holders.setdefault(declared.key, set()).add(name)
    why = "the namespaces that share it each render it differently. Put ${namespace} in its name."
    for key, found in versions.items():
        only_newcomers = key in holders and holders[key].isdisjoint(found)
        if only_newcomers or len({declared.data for declared in found.values()}) > 1:
            for name in (name for name, declared in found.items() if declared != record.objects.get(key)):
                draft.attempts[name] = "shared"  # It matches no next attempt, since another namespace may mend this.
                draft.fail(name, found[name].error(InvalidInputError, why))
