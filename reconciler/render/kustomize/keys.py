"""Keys that kubectl takes and kustomize does not. Its own complaint about them names no file."""

import yaml

from reconciler.errors import InvalidInputError


def refused_key(content: bytes, file: str) -> InvalidInputError | None:
    """For a file that parses. It is parsed again, so this is for errors only."""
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
                if cause := _cause(key, seen):
                    return InvalidInputError(cause, place=f"{file}:{key.start_mark.line + 1}")
                seen.add(key.value)
            pending += (value for _, value in reversed(node.value))
    return None


def _cause(key: yaml.Node, above: set[str]) -> str:
    if key.value in above:
        return "this key is repeated, which kustomize refuses. Keep one."
    # To kustomize, yes and on are text.
    if key.tag.endswith((":int", ":float")) or (key.tag.endswith(":bool") and key.value.lower() in ("true", "false")):
        return "this key is a number or a boolean, which kustomize refuses. Put it in quotes."
    return ""
