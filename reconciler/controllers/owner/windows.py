"""What a sync has to remember for windows: which rollout has begun, and when to look at the clock again."""

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.objects import digest
from reconciler.controllers.owner.state import OwnerState
from reconciler.engine.desired import DesiredState
from reconciler.engine.outcome import Outcome
from reconciler.engine.passes import PassResult

_NOT_ROLLED_OUT = {"windows", "requests", "suspend", "suspend_reason", "suspend_until", "notify", "interval", "drift"}


def before_pass(state: OwnerState, spec: EnvironmentSpec, desired: DesiredState | None) -> str | None:
    """Names the rollout. Only a graph needs that, since a component that waits for an output is not on record yet."""
    state.sync.minds_windows = True  # Or a Freeze could go unnoticed between the pass's question and its end.
    if desired is None or not any(component.traits.depends_on for component in desired.components.values()):
        return None
    return digest(desired.revision, spec.model_dump(mode="json", exclude=_NOT_ROLLED_OUT, exclude_defaults=True))[:16]


def after_pass(state: OwnerState, rollout: str | None, passed: PassResult) -> None:
    sync, outcome = state.sync, passed.outcome
    has_begun = passed.has_begun or sync.begun_rollout == rollout
    is_held_up = outcome.errors or any(component.waits_for for component in passed.desired.components.values())
    sync.begun_rollout = rollout if has_begun and (outcome.is_under_way or is_held_up) else None
    sync.minds_windows = outcome.window is not None


def has_moved(state: OwnerState, outcome: Outcome) -> bool:
    """Whether the plan that waits would now get another answer."""
    return outcome.window is not None and state.gate.window(outcome.window.namespaces) != outcome.window.state


def due_in(state: OwnerState, outcome: Outcome | None) -> float | None:
    if outcome is None or outcome.window is None:
        return None
    window = state.gate.window(outcome.window.namespaces)
    return window.due_in(state.services.clock.now()) if window == outcome.window.state else 1
