"""An apply converts the object to each API version that `managedFields` names, and fails if it cannot.

That version may be gone, or lack a field that the newer one has a default for. A patch can rewrite the entries.
"""

from reconciler.api.objects import Json


def names_other_versions(live: Json) -> bool:
    return any(entry.get("apiVersion", "") not in ("", live["apiVersion"]) for entry in _entries(live))


def managed_fields_in_one_version(live: Json) -> list[Json]:
    """A manager's entries for several versions become one."""
    entries: dict[tuple[str, ...], Json] = {}
    for entry in sorted(_entries(live), key=lambda entry: entry.get("time", "")):
        writer = tuple(entry.get(name, "") for name in ("manager", "operation", "subresource"))
        fields = _union(entries.get(writer, {}).get("fieldsV1", {}), entry.get("fieldsV1") or {})
        entries[writer] = entry | {"apiVersion": live["apiVersion"], "fieldsV1": fields}
    return list(entries.values())


def _entries(live: Json) -> list[Json]:
    return live["metadata"].get("managedFields") or []


def _union(fields: Json, other: Json) -> Json:
    return {name: _union(fields.get(name, {}), other.get(name, {})) for name in fields | other}
