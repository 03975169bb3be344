"""The environment as it would be with the edits, while the user's files stay untouched."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reconciler.capture.draft import Draft
from reconciler.engine.context import Context
from reconciler.engine.files import Checkout


@contextmanager
def with_edits(context: Context, base: Path, starts: Iterable[Path], draft: Draft) -> Iterator[Context]:
    """A tree of links to the real files. Only the folders above an edit or one of the `starts` are its own."""
    edited = draft.edited
    starts = [real for start in starts if (real := start.resolve()).is_dir()]
    folders = {base, *starts, *(parent for path in (base, *starts, *edited) for parent in path.parents)}
    with tempfile.TemporaryDirectory(prefix="reconciler-capture-") as scratch:

        def twin(path: Path) -> Path:
            return Path(scratch).resolve() / path.relative_to(path.anchor)

        for folder in sorted(folders):
            twin(folder).mkdir(exist_ok=True)
            for entry in _entries(folder) - folders - edited.keys():
                real = Path(os.path.realpath(entry))
                twin(entry).symlink_to(twin(real) if real in folders or real in edited else entry)
        for path, text in edited.items():
            if text is not None:
                twin(path).write_bytes(text.encode())
        yield context.with_stand_in(Checkout(Path(base.anchor), twin(base)))


def _entries(folder: Path) -> set[Path]:
    with suppress(PermissionError):  # A folder far above the repository may not be listed.
        return set(folder.iterdir())
    return set()
