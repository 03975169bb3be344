"""The differences between two servers' objects, less what each server or tool chooses for itself."""

import re

from reconciler.api.objects import ObjectKey

_RECORDS = ("helm.sh/release.v1", "reconciler.dev/record")
_CHOSEN = re.compile(
    r"\.status.*|\.metadata\.(uid|resourceVersion|generation|creationTimestamp|managedFields.*)|.*controller-uid"
    r"|\.metadata\.(labels|annotations)\.(reconciler\.dev/.*|meta\.helm\.sh/.*|.*/managed-by|.*/last-applied-.*)"
    r"|\.metadata\.annotations\.deprecated\.daemonset\.template\.generation"
)
_ALLOCATED = re.compile(r"\.spec\.(clusterIPs?(\[\d\])?|healthCheckNodePort|ports\[\d+\]\.nodePort)")


def leaves(value, path=""):
    if isinstance(value, dict) and (value or path.endswith(("annotations", "labels"))):
        return {place: leaf for name, inner in value.items() for place, leaf in leaves(inner, f"{path}.{name}").items()}
    if isinstance(value, list) and value:
        return {
            place: leaf
            for index, inner in enumerate(value)
            for place, leaf in leaves(inner, f"{path}[{index}]").items()
        }
    return {path: value}


def random_fields(first, second):
    """Those in which two renders of one chart differ."""
    return {
        (body["kind"], body["metadata"]["name"], path.replace(".stringData.", ".data."))
        for body, twin in zip(first, second, strict=True)
        if body != twin
        for path, _ in _texts(body) - _texts(twin)
    }


def _texts(body):
    return {(path, str(value)) for path, value in leaves(body).items()}


def differences(theirs, ours, random, source):
    """`source` is the text that was deployed. A port or an address counts only if it stands there."""
    for key in sorted(theirs.keys() | ours.keys()):
        if (theirs.get(key) or ours[key]).get("type") in _RECORDS:
            continue
        if key not in theirs or key not in ours:
            yield f"{key}: only {'they' if key in theirs else 'we'} store it"
        else:
            yield from _in_fields(key, leaves(theirs[key]), leaves(ours[key]), random, source)


def _in_fields(key: ObjectKey, theirs, ours, random, source):
    for path in sorted(theirs.keys() | ours.keys()):
        wanted, found = theirs.get(path, "<absent>"), ours.get(path, "<absent>")
        is_free = (key.kind, key.name, path) in random or (_ALLOCATED.fullmatch(path) and str(wanted) not in source)
        if wanted != found and not _CHOSEN.fullmatch(path) and not (is_free and path in ours):
            yield f"{key}: {path} is {found!r:.80}, and they store {wanted!r:.80}"
