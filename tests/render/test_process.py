import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from reconciler import supervisor
from reconciler.errors import MissingToolError, RenderError
from reconciler.render import process
from reconciler.render.process import ToolFailedError, run_tool, tool_version
from tests.support.clocks import hold_clock
from tests.support.processes import is_alive
from tests.support.waiting import eventually


def test_a_tool_gets_its_input_however_large(tmp_path):
    data = bytes(range(256)) * 8192
    assert run_tool(["cat"], cwd=tmp_path, stdin=data) == data
    assert run_tool(["true"], cwd=tmp_path, stdin=data) == b""


def test_a_tool_sees_none_of_our_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "ours")
    monkeypatch.setenv("NO_PROXY", "internal")
    seen = dict(line.split("=", 1) for line in run_tool(["env"], cwd=tmp_path, env={"A": "b"}).decode().splitlines())
    assert not seen.keys() & {"AWS_SECRET_ACCESS_KEY", "KUBECONFIG"}
    assert (seen["NO_PROXY"], seen["A"]) == ("internal", "b")
    assert not Path(seen["HOME"]).exists()


def test_a_failure_carries_stderr_outside_its_message(tmp_path):
    with pytest.raises(ToolFailedError) as raised:
        run_tool(["sh", "-c", "echo private >&2; exit 3"], cwd=tmp_path)
    assert (str(raised.value), raised.value.stderr) == ("sh failed with exit code 3", "private\n")


def test_a_tool_that_hangs_is_ended_with_its_children(tmp_path, monkeypatch):
    child = tmp_path / "child"
    hold_clock(monkeypatch, supervisor, until=lambda: child.exists() and child.read_text())
    with pytest.raises(RenderError, match="did not finish"):
        run_tool(["sh", "-c", "tail -f /dev/null & echo $! > child; wait"], cwd=tmp_path, timeout=0.1)
    eventually(lambda: not is_alive(child))


def test_a_tool_is_found_in_the_cache_or_named_as_missing(tmp_path, monkeypatch):
    version = tool_version("kustomize")
    real = run_tool(["sh", "-c", "command -v kustomize"], cwd=tmp_path).decode().strip()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("RECONCILER_CACHE_DIR", str(tmp_path))
    with pytest.raises(MissingToolError, match=r"kustomize .* `reconciler demo`"):
        tool_version("kustomize")
    (tmp_path / "tools/any/bin").mkdir(parents=True)
    (tmp_path / "tools/any/bin/kustomize").symlink_to(real)
    assert tool_version("kustomize") == version


def test_no_more_tools_run_at_once_than_the_limit(tmp_path):
    most = min(2 * os.cpu_count(), 8)

    def running():
        return len(list(tmp_path.glob("started.*")))

    script = "touch started.$$; until [ -e go ]; do sleep 0.05; done; echo done"
    with ThreadPoolExecutor(most + 2) as pool:
        runs = [pool.submit(run_tool, ["sh", "-c", script], cwd=tmp_path) for _ in range(most + 2)]
        try:
            eventually(lambda: running() + len(process._slots._cond._waiters) == len(runs))
            assert running() == most
        finally:
            (tmp_path / "go").touch()
    assert [run.result() for run in runs] == [b"done\n"] * len(runs)
