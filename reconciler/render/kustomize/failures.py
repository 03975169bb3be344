"""kustomize's errors in one line. Its own run long, name our private copy, and quote whole patches and objects."""

import re
from collections.abc import Iterable

import yaml

from reconciler.api.objects import Manifest
from reconciler.errors import InvalidInputError, ReconcilerError, RenderError
from reconciler.masking import Masker
from reconciler.render.placeholders import unmark

_ID = r"(?P<kind>\w+)\.[^/\s]*/(?P<name>[^\n\"']+?)\.(?:\[noNs\]|[-a-z0-9]+)(?=[\"':;\s]|$)"
_DUPLICATE = re.compile(rf"already registered id: {_ID}")
_FETCH = re.compile(r"failed to run '[^']*git |Get \"http|status code \d|hit \S+ timeout|no 'git' program")
_FETCH_CAUSE = re.compile(r"fatal: ([^\n]*)|(status code \d+|no 'git' program on path|hit \S+ timeout)|dial tcp (.*?)'")
_KNOWN = (
    (r"must specify --enable-helm", "helmCharts is off. Deploy the chart as a component of its own."),
    (r"external plugins disabled", "only kustomize's built-in generators and transformers run. Plugins are off."),
    (r'unknown field "([\w.-]+)"', r"unknown field \1"),
    (r"cannot unmarshal (\w+) into Go struct field \w*\.(\S+) of type (\S+)", r"\2 holds a \1 where \3 belongs"),
    (rf"no matches for (?:original )?Id {_ID}", r"a patch matches no object: there is no \g<kind> \g<name>"),
    (r"unable to parse SM or JSON patch", "a patch is neither an object with a kind and a name, nor a JSON patch"),
    (r"must specify a target for JSON patch", "a JSON patch needs a target"),
    (
        r"(\w+) operation does not apply: doc is missing (?:path|key): \"?([^\s\":]+)",
        r"a patch cannot \1 \2: no such path",
    ),
    (r"invalid literal source", "a generator's literal is not of the form key=value"),
    (r"illegally repeats the key `([^`\n]+)`", r"a generator has the key \1 twice"),
    (
        r'Kind:"(\w+)".*Name:"([^"]+)".* does not exist; cannot merge or replace',
        r"a generator is to merge into or replace \1 \2, which no base has",
    ),
    (r'Kind:"(\w+)".*Name:"([^"]+)".* exists; behavior must be', r"\1 \2 exists, so its generator needs a behavior"),
    (rf"nothing selected by {_ID}", r"a replacement's source selects nothing: there is no \g<kind> \g<name>"),
    (r'unable to find field "([^"\n]+)"', r"a replacement cannot find the field \1"),
    (r"expected kind != 'Component'", "a Component is listed under resources. Move it to components."),
    (r"expected kind 'Component'", "what is listed under components is not of kind Component"),
    (r"security; ", "a remote base reads a file outside its own folder"),
)
# Whatever follows the first of these may be a file's content.
_CONTENT = re.compile(r"[\"'`\[{\n].*", re.DOTALL)
_WRAPPING = re.compile(
    r"Error: |accumulating \w+( from '[^'\n]*')?: |accumulation err='|'[^'\n]*' must resolve to a file': "
    r"|recursed accumulation of path '[^'\n]*': |couldn't make target for path '[^'\n]*': "
    r"|trouble configuring builtin \w+ with config: `.*`: |^# Warning:[^\n]*\n",
    re.DOTALL | re.MULTILINE,
)


def is_duplicate(stderr: str) -> bool:
    return bool(_DUPLICATE.search(stderr))


def explain(stderr: str, place: str, objects: Iterable[Manifest], masker: Masker) -> ReconcilerError:
    """`objects` are those that went in, to say where each of two duplicates stands."""
    stderr = unmark(stderr)
    if duplicate := _DUPLICATE.search(stderr):
        return InvalidInputError(_twice(duplicate["kind"], duplicate["name"], objects), place=place)
    for pattern, wording in _KNOWN:
        if match := re.search(pattern, stderr):
            return InvalidInputError(masker.text(match.expand(wording)), place=place)
    if _FETCH.search(stderr):
        causes = ["".join(groups) for groups in _FETCH_CAUSE.findall(stderr)]
        return RenderError(masker.text(": ".join(["a remote base cannot be fetched", *causes[-1:]])), place=place)
    gist = re.sub(r"\S*(reconciler-\w+-|input-\d+/)\S*", "a file", _CONTENT.sub("", _WRAPPING.sub("", stderr)))
    message = f"kustomize failed: {masker.text(gist).strip(' :')[:300]}. Run `kustomize build` for its full message."
    return InvalidInputError(message, place=place)


def _twice(kind: str, name: str, objects: Iterable[Manifest]) -> str:
    of_kind = [manifest for manifest in objects if manifest.body["kind"] == kind]
    # A prefix or suffix may have been added since the files were read.
    same = [found for found in of_kind if found.body["metadata"]["name"] == name]
    similar = [found for found in of_kind if unmark(found.body["metadata"]["name"]) in name]
    origins = list(dict.fromkeys(str(found.origin) for found in (same if len(same) > 1 else similar)))
    if len(origins) == 1:
        return f"{kind} {name} is included twice, from {origins[0]}"
    return f"{kind} {name} is declared twice" + (f": in {' and '.join(origins)}" if origins else "")


def refused_key(content: bytes, file: str) -> InvalidInputError | None:
    """One that kubectl takes and kustomize does not, whose own complaint names no file.

    For a file that parses. It is parsed again, so this is for errors only.
    """
    try:
        pending = list(yaml.compose_all(content, yaml.CSafeLoader))[::-1]
    except yaml.YAMLError:
        return None
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += reversed(node.value)
        elif isinstance(node, yaml.MappingNode):
            seen: set[str] = set()
            for key, _ in node.value:
                if cause := _key_cause(key, seen):
                    return InvalidInputError(cause, place=f"{file}:{key.start_mark.line + 1}")
                seen.add(key.value)
            pending += (value for _, value in reversed(node.value))
    return None


def _key_cause(key: yaml.Node, above: set[str]) -> str:
    if key.value in above:
        return "this key is repeated, which kustomize refuses. Keep one."
    # To kustomize, yes and on are text.
    if key.tag.endswith((":int", ":float")) or (key.tag.endswith(":bool") and key.value.lower() in ("true", "false")):
        return "this key is a number or a boolean, which kustomize refuses. Put it in quotes."
    return ""
