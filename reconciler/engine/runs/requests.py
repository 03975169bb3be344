"""What `reconciler sync` changes for runs."""

from dataclasses import replace

from reconciler.api.environment import SyncRequest
from reconciler.engine.context import Context
from reconciler.engine.desired import is_selected
from reconciler.record.model import Record, Traits
from reconciler.record.runs import Recipe, Runs


def answering(context: Context, record: Record, request: SyncRequest) -> Record:
    """Failures are retried, and Terraform's drift is looked for and undone. With `force`, scripts deploy again."""
    answered = {
        name: _answered(runs, record.recipe_of(name), request)
        for name, runs in record.runs.items()
        if runs.answered != request.id and is_selected(context, name, record.traits.get(name, Traits()))
    }
    return replace(record, runs={**record.runs, **answered})


def _answered(runs: Runs, recipe: Recipe | None, request: SyncRequest) -> Runs:
    runs, attempt = runs.but(failure=None, answered=request.id), runs.attempt
    if recipe and not recipe.is_script:
        return runs.but(checked_at=None, heal_asked=bool(runs.deployed))
    if not request.force:
        return runs
    if attempt and attempt.action == "deploy":  # It began before the request, and does not answer it.
        attempt = attempt.model_copy(update={"purpose": ""})
    return runs.but(deployed="", attempt=attempt)
