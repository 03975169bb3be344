"""Which commit a follower is to run, and what the next one waits for. It does no I/O."""

from datetime import timedelta

from reconciler.api import times
from reconciler.api.environment import EnvironmentSource, Follow
from reconciler.api.status import FollowStatus, SoakStatus
from reconciler.controllers.promotion.peers import Peer
from reconciler.engine.follow import later_than, needed_seconds, promoted
from reconciler.errors import InvalidInputError
from reconciler.report.environment import short
from reconciler.source.repositories import place_of


def followed(
    source: EnvironmentSource, other: Peer | None, before: FollowStatus | None, applied: str | None, *, has_begun: bool
) -> FollowStatus:
    """It stays where it is unless a later commit has proved itself. `has_begun`: that one is more than a plan."""
    assert source.follow
    follow, name = source.follow, source.follow.environment
    if other and other.repository != place_of(source.repo):
        raise InvalidInputError(
            f"the Environment {name} does not deploy from this repository, so its commits mean nothing here. "
            "Give both the same source.repo",
            place="source.follow",
        )
    current = before if before and before.environment == name else FollowStatus(environment=name, revision=applied)
    if other is None:
        return _waiting(current, f"waits for the Environment {name}, which does not exist")
    soak = [SoakStatus.model_validate(entry, extra="ignore") for entry in other.soak]
    has_gone_wrong = any(entry.revision == current.revision and entry.trouble for entry in soak)
    if has_gone_wrong and not has_begun and current.revision != applied:
        current = FollowStatus(environment=name, revision=applied, time=current.time)
    if obstacle := other.idle or (None if other.is_current else "is not reconciled yet"):
        return _waiting(current, f"waits for the Environment {name}, which {obstacle}")
    current = promoted(follow, current, soak)
    return _waiting(current, _next_promotion(follow, other, current, soak))


def _waiting(current: FollowStatus, message: str) -> FollowStatus:
    return current.model_copy(update={"message": message})


def _next_promotion(follow: Follow, other: Peer, current: FollowStatus, soak: list[SoakStatus]) -> str:
    name, later = other.name, [entry for entry in later_than(current, soak) if entry.revision != current.revision]
    for entry in later:
        if since := times.parse_stamp(entry.since):
            due = times.stamp(since + timedelta(seconds=needed_seconds(follow.healthy_for)))
            return (
                f"waits until {due}, when {short(entry.revision)} will have run healthy and undrifted in {name} "
                f"for {follow.healthy_for}"
            )
    if other.synced[1] == "RolledBack":
        return f"waits for the Environment {name}, which is rolled back"
    if not later:
        return f"waits for {'a new' if current.revision else 'the first'} commit in {name}"
    if other.healthy[0] == "False":
        state = "has failed" if other.healthy[1] == "Failed" else "is not healthy yet"
    else:
        state = "has drifted" if other.drifted[0] == "True" else "is not known to be so"
    return f"waits for {short(later[-1].revision)} to run healthy and undrifted in {name}, which {state}"
