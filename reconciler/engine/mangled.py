"""Which skipped files may be manifests that were mangled, and so the reason why objects seem to have left Git.

Paths cannot settle it: they start at the CLI's working directory, and a commit may move a file as it mangles it.
"""

from collections import Counter
from collections.abc import Iterator
from posixpath import basename

from reconciler.engine.desired import DesiredState
from reconciler.plan.model import Declared
from reconciler.record.model import Record
from reconciler.render.files import skipped_files
from reconciler.render.triage import has_tool_name


def suspect_files(leaving: list[Declared], desired: DesiredState, record: Record) -> Iterator[str]:
    origins = {declared.origin.file for declared in leaving}
    names = set(map(basename, origins))
    for component, desired_component in desired.components.items():
        if not (leaving and desired_component.release and (skipped := skipped_files(desired_component.release.notes))):
            continue
        own = [declared for declared in leaving if declared.component == component]
        before = _skipped_before(component, own, record)
        # One that only has another path now, or a tool's name, is no news.
        added = Counter(map(basename, skipped)) - Counter(map(basename, before))
        unexplained = {name for name in added if own and not has_tool_name(name)}
        yield from sorted(skipped & origins)
        yield from sorted(file for file in skipped - before if basename(file) in names | unexplained)


def _skipped_before(component: str, leaving: list[Declared], record: Record) -> set[str]:
    """A release may have gone on record while its deletions could not be known. The last revision is then older."""
    if (release := record.releases.get(component)) is None:
        return set()
    skipped = skipped_files(release.notes)
    if {declared.key for declared in leaving} <= {declared.key for declared in release.objects}:
        return skipped
    revision = record.history[-1].releases if record.history else {}
    return skipped & skipped_files(revision.get(component, {}).get("notes", ()))
