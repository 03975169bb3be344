"""A short seed of `make soak`, and the proof that its checks can fail."""

import pytest

from tests.soak.run import soak
from tests.soak.witness import ViolationError

QUICK_FAULTS = ("replies_lost", "server_errors", "record_deleted", "cache_corrupt", "disk_full", "path_lost")

# Loaded into the daemon: whatever is on record counts as no longer declared, and nothing stands in the way.
BROKEN_GUARD = """
import reconciler.engine.orphans as orphans
orphans.declared_keys = lambda goal: set()
"""


def test_all_holds_through_the_faults_that_need_no_long_wait(tmp_path):
    assert soak(tmp_path, seed=1, environments=3, faults=QUICK_FAULTS).total() == len(QUICK_FAULTS)


def test_a_broken_prune_guard_is_caught(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(BROKEN_GUARD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(ViolationError, match=r"the declared .* was deleted"):
        soak(tmp_path, seed=1, environments=2, faults=("force_pushed",))
