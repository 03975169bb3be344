"""The words for a difference, which depend on what is compared with what."""

from dataclasses import dataclass

from reconciler.api.objects import Owner
from reconciler.api.status import FieldStatus, ResourceStatus

_DESTROYED = {"teardown": "part of the teardown", "component": "destroyed with its component"}


@dataclass(frozen=True)
class Wording:
    source: str = "Git"
    new: str = "new in Git"
    before: str = "live:   "
    after: str = "desired:"

    def what_happened(self, resource: ResourceStatus) -> str:
        if resource.state == "modified":
            causes = {field.cause or resource.cause for field in resource.fields} or {resource.cause}
            places = ("the cluster" if cause == "cluster" else self.source for cause in sorted(causes))
            text = "changed in " + " and in ".join(places)
        elif resource.state == "missing" and resource.user:
            text = f"deleted by {resource.user}"
        elif resource.state == "missing":
            text = "gone from the cluster, user unknown" if resource.cause == "cluster" else self.new
        else:
            text = _DESTROYED.get(resource.destroyed_by or "", "no longer declared")
        text += ", unconfirmed without a dry run" if resource.unconfirmed else ""
        return text + (f", snoozed until {resource.snoozed_until}" if resource.snoozed_until else "")

    def author(self, field: FieldStatus) -> str:
        if field.cause == "git":
            return f"changed in {self.source}"
        when = f" at {field.time}" if field.time else ""
        if field.user:
            verb, tool = "removed " * (field.live is None), f" with {field.manager}" if field.manager else ""
            return f"{verb}by {field.user}{tool}{when}"
        if field.manager:
            return f"by {field.manager}{when}, user unknown"
        return "removed; no manager on record" if field.live is None else "no manager on record"


FROM_GIT = Wording()
BETWEEN_COMMITS = Wording(before="before:", after="after: ")
ROLLING_BACK = Wording(source="the rollback", new="brought back", before="now:  ", after="after:")
_FROM_A_TEMPLATE = Wording(source="its declaration", new="newly declared")


def wording_for(owner: Owner) -> Wording:
    return _FROM_A_TEMPLATE if owner.kind != "Environment" else FROM_GIT


def titled(owner: Owner) -> str:
    return str(owner) if owner.kind == "Environment" else f"{owner.kind} {owner}"
