"""Carries a run to its end, as the engine would."""

import secrets

from reconciler.api.objects import Owner
from reconciler.runners.model import RunKey, Running
from tests.support.waiting import eventually


def new_key(namespace, component="task", action="deploy"):
    return RunKey(Owner("Environment", namespace, "shop"), component, action, secrets.token_hex(4))


def result_of(runner, key, timeout=180):
    def ended():
        state = runner.state(key)
        assert state is not None
        assert not isinstance(state, Running), state.message
        return state

    return eventually(ended, timeout)


def carry_out(runner, key, run):
    runner.start(key, run)
    result = result_of(runner, key)
    runner.release(key)
    return result
