"""A write as the API server shows it to a validating webhook, and the webhook's answer."""

from dataclasses import dataclass, field
from typing import Literal, Self

from reconciler.api.objects import Json, ObjectKey, dig

# EKS logs everyone in under the name of a role, and keeps the person in the session's name.
_PERSON_IN_EXTRA = "sessionName"
KUBERNETES_USERS = "^system:(apiserver$|kube-controller-manager$|kube-scheduler$|node:|serviceaccount:kube-system:)"
"""A pattern that Python and CEL read alike."""


def person_in(user_info: Json) -> str:
    person: str = (dig(user_info, "extra", _PERSON_IN_EXTRA) or [""])[0]
    return person


def shown_name(username: str, person: str) -> str:
    # In a user's name, EKS spells the session's @ as a hyphen.
    if not person or username.rpartition("/")[2] in (person, person.replace("@", "-")):
        return person or username
    # Whoever assumes a role may choose the session's name, so it never hides what was authenticated.
    return f"{person} ({username})"


@dataclass(frozen=True, slots=True)
class AdmittedRequest:
    """The write may yet be refused, tried again or change nothing. The objects hold Secret values: keep neither."""

    key: ObjectKey
    """For a Scale, that of its parent."""
    operation: Literal["CREATE", "UPDATE", "DELETE"]
    username: str
    """As the API server authenticated it."""
    person: str = ""
    """Where a cloud login carries a name beside `username`."""
    groups: tuple[str, ...] = ()
    manager: str = ""
    """The field manager, if the client named one. A delete has none."""
    dry_run: bool = False
    subresource: str = ""
    """Empty, or `scale`, in which case the two objects are Scales."""
    old: Json | None = field(default=None, repr=False)
    new: Json | None = field(default=None, repr=False)
    has_preconditions: bool = False
    """A delete that names both the UID and the version, as ours do."""

    @property
    def user(self) -> str:
        """The name to show."""
        return shown_name(self.username, self.person)

    @classmethod
    def of(cls, request: Json, kind: str) -> Self:
        """From an AdmissionReview's `request`. Raises a `LookupError` or a `TypeError` if that is malformed."""
        info, old, new = request["userInfo"], request.get("oldObject"), request.get("object")
        metadata = dig(new or old, "metadata")
        # The request's own name is empty under generateName, and its namespace is set for a Namespace.
        key = ObjectKey(request["resource"]["group"], kind, dig(metadata, "namespace") or "", metadata["name"])
        person = person_in(info)
        manager, subresource = dig(request, "options", "fieldManager") or "", request.get("subResource") or ""
        username, groups, operation = info["username"], tuple(info.get("groups") or ()), request["operation"]
        is_text = all(isinstance(word, str) for word in (*key, username, person, manager, subresource, *groups))
        if not is_text or operation not in ("CREATE", "UPDATE", "DELETE") or not isinstance(old or {}, dict):
            raise TypeError
        dry_run = bool(request.get("dryRun"))
        is_exact = all(dig(request, "options", "preconditions", name) for name in ("uid", "resourceVersion"))
        return cls(key, operation, username, person, groups, manager, dry_run, subresource, old, new, is_exact)


@dataclass(frozen=True, slots=True)
class Answer:
    warnings: tuple[str, ...] = ()
    """kubectl prints each as a line. The API server drops one with a control character, and may cut at 256."""
    denial: str = ""
    """With one, the write is refused."""


ALLOW = Answer()
