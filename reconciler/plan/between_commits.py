"""Compares two renders with each other, where there is no server to say how lists are keyed."""

from collections.abc import Iterable

from reconciler.plan.explain import Sides, differences
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.policy import Policy
from reconciler.plan.usual_keys import with_usual_keys


def changes_between(base: Iterable[Declared], head: Iterable[Declared]) -> list[Verdict]:
    before, after = {declared.key: declared for declared in base}, {declared.key: declared for declared in head}
    verdicts = [Verdict(declared, "orphaned", "git") for key, declared in before.items() if key not in after]
    for key, declared in after.items():
        if key not in before:
            verdicts.append(Verdict(declared, "missing", "git"))
        elif before[key].data != declared.data:
            old, new = before[key].body(), declared.body()
            fields = differences(with_usual_keys(new), Sides(new, old, with_usual_keys(old), Policy()))
            verdicts += [Verdict(declared, "modified", "git", tuple(fields))] if fields else []
    return sorted(verdicts, key=lambda verdict: verdict.key)
