"""Hooks and waves wait for Pods, and one namespace's Pods must not hold up the others."""

from collections.abc import Iterable

from reconciler.api.names import REPLACE_ANNOTATION
from reconciler.api.objects import Manifest, annotations_of
from reconciler.plan.model import Declared
from reconciler.plan.rollout_order import WAVES, Hook, is_marked_as_hook


def without_waits(manifests: Iterable[Manifest]) -> tuple[list[Manifest], list[str]]:
    """Also gives notes on what it changed."""
    kept, notes = [], []
    for manifest in manifests:
        body, annotations = manifest.body, annotations_of(manifest.body)
        if [annotations.pop(name) for name in WAVES if name in annotations]:
            notes.append(f"{manifest.origin}: its wave is left out, since an instance waits for nothing.")
        if is_marked_as_hook(body):
            phases = Hook.of(Declared.of(body, "", manifest.origin)).phases
            if not any(phase.endswith(("-install", "-upgrade")) for phase in phases):
                notes.append(f"{manifest.origin}: this hook is left out, since it is for no install or upgrade.")
                continue
            notes.append(f"{manifest.origin}: this hook is applied as an ordinary object.")
            if body["kind"] in ("Job", "Pod"):
                annotations.setdefault(REPLACE_ANNOTATION, "true")
        kept.append(manifest)
    return kept, notes
