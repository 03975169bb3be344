"""The importers, and the pass that gives each document to its own and then names what none of them read."""

import re
from collections import defaultdict
from pathlib import Path

from reconciler.errors import InvalidInputError, ReconcilerError, raise_any
from reconciler.importers.argocd import ARGO_CD
from reconciler.importers.bunnyshell.environment import BUNNYSHELL
from reconciler.importers.cloudknit import CLOUDKNIT
from reconciler.importers.conversion import Conversion, Importer, Options
from reconciler.importers.env0.environment import ENV0
from reconciler.importers.env0.workflow import ENV0_WORKFLOW
from reconciler.importers.fields import Field, Note
from reconciler.importers.flux import FLUX
from reconciler.importers.inputs import documents_at
from reconciler.importers.kubean import KUBEAN
from reconciler.importers.stakater import STAKATER

IMPORTERS = (ARGO_CD, FLUX, CLOUDKNIT, KUBEAN, STAKATER, ENV0_WORKFLOW, ENV0, BUNNYSHELL)
_MARKS = re.compile("|".join(importer.marks for importer in IMPORTERS))
_NO_COUNTERPART = "has no counterpart, and is left out. Check whether you need it."
_FILES_NAMED = 5


def imported(path: Path, options: Options) -> Conversion:
    documents, notes = documents_at(path, _MARKS)
    conversion = converted(documents, options)
    conversion.notes = list(dict.fromkeys([*sorted(notes + conversion.notes), *_others(documents, path)]))
    if not conversion.resources:
        known = ", ".join(dict.fromkeys(importer.name for importer in IMPORTERS))
        reasons = [InvalidInputError(str(note)) for note in conversion.notes if note.line]
        raise_any([InvalidInputError(f"holds nothing to import. These can be: {known}.", place=str(path)), *reasons])
    return conversion


def converted(documents: list[Field], options: Options) -> Conversion:
    conversion = Conversion(options, documents)
    readers: dict[Field, Importer] = {}
    errors: list[ReconcilerError] = []
    for document in documents:
        if importer := next((one for one in IMPORTERS if one.recognises(document)), None):
            try:
                importer.convert(document, conversion)
            except ReconcilerError as error:
                errors.append(error)
            readers |= {one: importer for one in documents if one not in readers and _was_read(one)}
    raise_any(errors)
    for document, importer in readers.items():
        _name_the_unread(document, importer)
        conversion.notes += document.reading.notes
    return conversion


def _was_read(document: Field) -> bool:
    return bool(document.reading.opened or document.reading.taken)


def _name_the_unread(document: Field, importer: Importer) -> None:
    for field, guess in document.unread():
        path = ".".join(step for step in field.path if isinstance(step, str))
        fitting = (text for end, text in importer.advice.items() if re.search(rf"(^|\.)({end})$", path))
        field.note(next(fitting, _NO_COUNTERPART + guess))
    for field in (repeated for one in document.below() for repeated in one.repeated()):
        field.note("is given more than once, and only this last one counts. Remove the others.")


def _others(documents: list[Field], path: Path) -> list[Note]:
    """One note for each stray document in a file that was imported, and one for all the files that were not."""
    by_file = defaultdict(list)
    for document in documents:
        by_file[document.reading.file].append(document)
    notes, files = [], []
    for file, found in by_file.items():
        if not any(map(_was_read, found)):
            files.append(str(file.relative_to(path) if path in file.parents else file))
            continue
        for document in (one for one in found if not _was_read(one)):
            kind = document.value.get("kind") if isinstance(document.value, dict) else None
            what = kind if isinstance(kind, str) and kind.isalnum() else "document"
            notes.append(Note(str(file), document.line, f"this {what} is not imported. If it is needed, keep it."))
    if files:
        more = f" and {len(files) - _FILES_NAMED} more" if len(files) > _FILES_NAMED else ""
        notes.append(Note(str(path), 0, f"nothing to import in {', '.join(files[:_FILES_NAMED])}{more}."))
    return notes
