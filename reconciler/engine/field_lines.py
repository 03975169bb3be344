"""Moves a refusal from its object's first line to the line of the field that it names.

Nothing remembers where fields stand, so the file is read again. That happens only for an object that was refused.
"""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from reconciler.api.objects import Json, dig
from reconciler.engine.context import Context
from reconciler.engine.culprit_patches import patch_that_set
from reconciler.engine.files import path_of
from reconciler.engine.variables import Variables
from reconciler.errors import ManyErrors, ReconcilerError, RefusedError
from reconciler.plan.blame import IndexPath, field_named
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.paths import value_at
from reconciler.render import placeholders
from reconciler.render.confine import read_file
from reconciler.render.culprits import gives, object_at
from reconciler.render.prepare import inputs_of
from reconciler.render.request import Request
from reconciler.render.yaml_reader import Document, read_documents


def with_field_lines(context: Context, verdicts: list[Verdict]) -> list[Verdict]:
    """For as many as a message shows, since one slip can be in thousands of objects."""
    refused = [verdict for verdict in verdicts if type(verdict.problem) is RefusedError]
    if not refused:
        return verdicts
    refused.sort(key=lambda verdict: (verdict.key.namespace, verdict.key.kind, verdict.key.name))
    moved = {verdict.key: _moved(context, verdict) for verdict in refused[: ManyErrors.SHOWN]}
    return [moved.get(verdict.key, verdict) for verdict in verdicts]


def _moved(context: Context, verdict: Verdict) -> Verdict:
    assert verdict.problem
    declared, message = verdict.declared, verdict.problem.message
    with suppress(ReconcilerError):  # The refusal matters more than its line.
        field = field_named(message, declared.body())
        if field and (line := _line(context, declared, message)):
            at_field = replace(declared, origin=replace(declared.origin, line=line))
            return replace(verdict, problem=at_field.error(RefusedError, message))
        if field and (place := patch_of(context, declared.component, declared.origin.file, declared.body(), field)):
            return replace(verdict, problem=RefusedError(message, place=place, subject=verdict.problem.subject))
    return verdict


def patch_of(context: Context, component_name: str, origin: str, sent: Json, field: IndexPath) -> str | None:
    listed = next((component for component in context.components if component.name == component_name), None)
    if listed is None:
        return None
    component, own, files = Variables(context).located(listed), context.spec.source, []
    with ExitStack() as held, suppress(ReconcilerError):  # A chart from a registry may have no files.
        source = component.source or own
        checkout = context.find_files(source).open(held)
        path = path_of(component, source, checkout)
        request = Request(checkout.root, checkout.base, path, component, "", context.masker, context.render.cache_dir)
        inputs = inputs_of(request)
        for file in (file for file in inputs.files if file.parsed and file.name != origin):
            with suppress(ReconcilerError):  # It is encrypted.
                files.append((file.name, inputs.documents(file)))
    return patch_that_set(sent, field, component.patches, files)


def _line(context: Context, declared: Declared, message: str) -> int | None:
    """None unless the file says what was sent: a patch may have set the field, or a rollback be of another commit."""
    file, start = declared.origin.file, declared.origin.line
    found = object_at(documents_of(context, declared.component, file), start) if start else None
    if found is None:
        return None
    (document, item), sent = found, declared.body()
    written = value_at(document.value, item)
    in_file, in_sent = field_named(message, written), field_named(message, sent)
    if dig(written, "kind") != declared.key.kind or len(in_file) < len(in_sent):
        return None
    return document.line_of(*item, *in_file) if gives(value_at(written, in_file), value_at(sent, in_sent)) else None


def documents_of(context: Context, component_name: str, file: str) -> list[Document]:
    component = next((component for component in context.components if component.name == component_name), None)
    if component is None:
        return []
    own = context.spec.source
    with ExitStack() as held:
        source = Variables(context).located(component).source or own
        data = read_file(context.find_files(source).open(held), Path(file))
    return read_documents(placeholders.mark(data) if component.interpolate else data, file)
