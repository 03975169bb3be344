"""Compares an instance with the cluster, and changes nothing."""

from collections.abc import Mapping
from dataclasses import replace

from reconciler.engine.context import Context
from reconciler.engine.proposal import PlanScope
from reconciler.engine.templates.passes import Pass
from reconciler.engine.templates.rendering import RenderedInstance
from reconciler.engine.templates.shares import recorded_shares
from reconciler.plan.plan import Plan
from reconciler.record.model import Record
from reconciler.render.templates.parameters import Namespace


def compared(
    context: Context, rendered: RenderedInstance, record: Record, namespaces: Mapping[str, Namespace] | None
) -> Plan:
    """`namespaces` are all that exist. Without them, only those that were rendered are looked at."""
    shares = recorded_shares(record)
    if namespaces is None:
        own = {
            declared.key: declared
            for name in rendered.namespaces.keys() & shares.keys()
            for declared in shares[name].objects
        }
        record = replace(record, objects=own, kept={})
        namespaces = {key.namespace: Namespace(key.namespace) for key in own if key.namespace} | dict(
            rendered.namespaces
        )
    this_pass = Pass(context, rendered, record, namespaces, "")
    plan = this_pass.propose(PlanScope(everything=True, will_write=False, record_is_known=False)).plan
    alone = rendered.namespaces.keys() - rendered.wanted.keys() - rendered.failures.keys()
    untouched = {declared.key for name in alone for declared in shares[name].objects}
    untouched -= {declared.key for share in rendered.wanted.values() for declared in share.objects}
    verdicts = tuple(verdict for verdict in plan.verdicts if verdict.key not in untouched)
    refusals = this_pass.refusals(verdicts).values()
    note = f"Without sync, the namespaces that have their objects are left alone: {len(alone)} of them."
    return replace(
        plan,
        verdicts=verdicts,
        notes=(*plan.notes, note) if alone else plan.notes,
        errors=(*rendered.errors, *plan.errors, *refusals),
    )
