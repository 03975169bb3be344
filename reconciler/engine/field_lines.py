"""Moves a refusal from its object's first line to the line of the field that it names.

Nothing remembers where fields stand, so the file is read again. That happens only for an object that was refused.
"""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from reconciler.api.objects import dig
from reconciler.engine.context import Context
from reconciler.engine.variables import Variables
from reconciler.errors import ManyErrors, ReconcilerError, RefusedError
from reconciler.plan.blame import field_named
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.paths import value_at
from reconciler.render import placeholders
from reconciler.render.confine import read_file
from reconciler.render.culprits import gives, object_at
from reconciler.render.yaml_reader import Document, read_documents


def with_field_lines(context: Context, verdicts: list[Verdict]) -> list[Verdict]:
    """For as many as a message shows, since one slip can be in thousands of objects."""
    refused = [one for one in verdicts if type(one.problem) is RefusedError and one.declared.origin.line]
    if not refused:
        return verdicts
    refused.sort(key=lambda one: (one.key.namespace, one.key.kind, one.key.name))
    moved = {one.key: _moved(context, one) for one in refused[: ManyErrors.SHOWN]}
    return [moved.get(one.key, one) for one in verdicts]


def _moved(context: Context, verdict: Verdict) -> Verdict:
    assert verdict.problem
    declared, message = verdict.declared, verdict.problem.message
    with suppress(ReconcilerError):  # The refusal matters more than its line.
        if field_named(message, declared.body()) and (line := _line(context, declared, message)):
            at_field = replace(declared, origin=replace(declared.origin, line=line))
            return replace(verdict, problem=at_field.error(RefusedError, message))
    return verdict


def _line(context: Context, declared: Declared, message: str) -> int | None:
    """None unless the file says what was sent: a patch may have set the field, or a rollback be of another commit."""
    found = object_at(documents_of(context, declared.component, declared.origin.file), declared.origin.line)
    if found is None:
        return None
    (document, item), sent = found, declared.body()
    written = value_at(document.value, item)
    in_file, in_sent = field_named(message, written), field_named(message, sent)
    if dig(written, "kind") != declared.key.kind or len(in_file) < len(in_sent):
        return None
    return document.line_of(*item, *in_file) if gives(value_at(written, in_file), value_at(sent, in_sent)) else None


def documents_of(context: Context, component_name: str, file: str) -> list[Document]:
    component = next((one for one in context.components if one.name == component_name), None)
    if component is None:
        return []
    own = context.spec.source
    with ExitStack() as held:
        source = Variables(context).located(component).source or own
        data = read_file(context.files.open(source, own, context.credentials, held), Path(file))
    return read_documents(placeholders.mark(data) if component.interpolate else data, file)
