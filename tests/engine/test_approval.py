"""Which part of a proposal waits for a person, and what its id covers."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.objects import Origin, Owner
from reconciler.engine.approval import with_held
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredComponent, DesiredState
from reconciler.engine.proposal import Proposal
from reconciler.engine.releases import content_digest
from reconciler.plan.model import Declared, Verdict, Write
from reconciler.plan.plan import Plan
from reconciler.record.model import Record, Release, Traits
from reconciler.sync.search import FOUND_BY_LABEL
from tests.support.manifests import config_map

OWNER = Owner("Environment", "shop", "prod")
GRAPH = {"db": (), "web": ("db",), "docs": ()}


def declared(name, component, origin=None, **data):
    return Declared.of(config_map(name, **data), component, origin or Origin(f"{name}.yaml"))


def changed(name, colour="red", **fields):
    return Verdict(declared(name, name, colour=colour), "modified", "git", **fields)


def deleted(name="old", origin=None, **fields):
    return Verdict(declared(name, "docs", origin), "orphaned", "git", writes=(Write("delete"),), **fields)


APPLIED = {name: declared(name, name) for name in GRAPH}
RECORD = Record(objects={applied.key: applied for applied in APPLIED.values()})


def held(*verdicts, manual=(), move=""):
    """Each component has one object, of its own name."""
    removals = [verdict for verdict in verdicts if verdict.state == "orphaned"]
    new = {verdict.key.name: verdict.declared for verdict in verdicts if verdict.cause == "git" and not verdict.writes}
    components = {}
    for name, dependencies in GRAPH.items():
        objects = (new.get(name, APPLIED[name]),)
        release = Release(name, "", content_digest(objects), objects)
        components[name] = DesiredComponent(name, "apply", Traits(dependencies), name not in manual, 1, release=release)
    starts, plan = {name: "upgrade" for name in GRAPH if name in new}, Plan(OWNER, verdicts=verdicts)
    proposal = Proposal(DesiredState(components), RECORD, None, None, starts, {}, removals, list(verdicts), plan)
    return with_held(Context(OWNER, EnvironmentSpec(), [], None), replace(proposal, move=move)).held


DRIFT = Verdict(APPLIED["db"], "modified", "cluster")
SNOOZED = changed("db", snoozed_until=datetime(2030, 1, 1, tzinfo=UTC))
ROWS = {
    "autoApprove": ([changed("db"), deleted()], (), set(), False, None),
    "drift alone": ([DRIFT], GRAPH, set(), False, None),
    "what comes after a held component": (list(map(changed, GRAPH)), ["db"], {"db", "web"}, False, ""),
    "not what it comes after": (list(map(changed, GRAPH)), ["web"], {"web"}, False, ""),
    "a manual component's deletion": ([deleted()], ["docs"], set(), True, ""),
    "deletions beside a held component": ([changed("db"), deleted()], ["db"], {"db"}, True, ""),
    "a snoozed object": ([SNOOZED, changed("docs")], (), {"db", "docs"}, False, "which is snoozed"),
    "a mark": ([changed("db"), deleted(confirm="Prune=confirm")], (), {"db"}, True, "marked Prune=confirm"),
    "a restored object": ([deleted(restored=True)], (), set(), True, "restore from a backup"),
    "a lost record": ([deleted(origin=FOUND_BY_LABEL)], (), set(), True, "the record was lost"),
    "a mass deletion": ([deleted(f"old-{number}") for number in range(11)], (), set(), True, "it deletes 11 of"),
}


@pytest.mark.parametrize(("verdicts", "manual", "components", "deletions", "reason"), ROWS.values(), ids=ROWS)
def test_what_waits(verdicts, manual, components, deletions, reason):
    found = held(*verdicts, manual=manual)
    assert (found.components, found.deletions, found.plan is None) == (components, deletions, reason is None)
    if found.plan:
        assert reason in found.plan.approval_reason if reason else not found.plan.approval_reason


def test_a_new_target_waits_though_nothing_differs():
    assert held(move="the target has changed").plan.approval_reason == "the target has changed"


def test_deleting_the_owner_approves_all_but_what_asks_for_confirmation():
    assert held(deleted(), manual=GRAPH).yields_to_delete
    assert not held(deleted(confirm="Delete=confirm")).yields_to_delete


def test_the_id_follows_git_and_not_the_cluster():
    first, with_drift, other_content, with_deletion = (
        held(*verdicts, manual=GRAPH).plan.id
        for verdicts in (
            [changed("web")],
            [changed("web"), DRIFT],
            [changed("web", "blue")],
            [changed("web"), deleted()],
        )
    )
    assert first == with_drift
    assert len({first, other_content, with_deletion}) == 3
