"""The shell, the log and the result, which a Job shares with a local run."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from reconciler.errors import InvalidInputError
from reconciler.runners import sealing
from reconciler.runners.model import Failed, Run, Succeeded
from tests.support.processes import is_alive
from tests.support.runs import carry_out, new_key, result_of
from tests.support.waiting import eventually


def run_of(*steps, timeout=30, **more):
    return Run("unused", steps, timeout, **more)


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_steps_share_a_shell_in_a_copy_of_the_checkout(runner, lines, repo, tmp_path, monkeypatch, shell):
    repo.commit({"db/name": "orders\n", "db/tool": "#!/bin/sh\necho from-tool", "db/replaced": "old"})
    (repo.path / "db/tool").chmod(0o755)
    (repo.path / "db/link").symlink_to("name")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / ("bash" if shell == "bash" else "sh")).symlink_to(shutil.which(shell))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))  # Nothing but a shell.
    run = run_of(
        "read -r NAME <link; trap : EXIT; printf unfinished",
        'twice() { echo "$1$1"; }\n./tool >/dev/stderr; echo changed >name',
        'TEXT="$(twice "$ODD")"; SHELL_IS=${BASH_VERSION:+bash}; EMPTY=',
        checkout=repo.path,
        working_dir="db",
        variables={"ODD": "it's\n$(é)", "no-name": "x"},
        files={"db/replaced": b"new"},
        exports=("NAME", "TEXT", "SHELL_IS", "EMPTY"),
        artifacts=("db/name", "db/replaced"),
    )
    assert carry_out(runner, new_key("default"), run) == Succeeded(
        {"NAME": "orders", "TEXT": "it's\n$(é)" * 2, "SHELL_IS": shell.replace("dash", ""), "EMPTY": ""},
        {"db/name": b"changed\n", "db/replaced": b"new"},
    )
    assert lines[:5] == [
        "The variable no-name is left out: a shell cannot hold that name.",
        "==> step 1 of 3 (read -r NAME <link; trap : EXIT; printf unfinished)",
        "unfinished",
        '==> step 2 of 3 (twice() { echo "$1$1"; } …)',
        "from-tool",
    ]
    assert repo.path.joinpath("db/name").read_text() == "orders\n"


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (
            run_of("echo a", "echo b\nfalse\necho never", "echo never"),
            "step 2 of 3 (echo b …) failed with exit code 1:\nb",
        ),
        (run_of("set +e; (exit 7)", "echo never"), "step 1 of 2 (set +e; (exit 7)) failed with exit code 7"),
        (run_of("return", "exit 0", "echo never"), "step 2 of 3 (exit 0) ended the shell, so the later steps"),
        (
            run_of("trap : EXIT; A=ne; A=${A}ver; echo $A; false", exports=("A",), secret_exports=("A",)),
            "step 1 of 1 (trap : EXIT; A=ne; A=${A}ver; echo $A; false) failed with exit code 1:\nThe output is with",
        ),
        (run_of("false | cat", "echo never"), "step 1 of 2 (false | cat) failed with exit code 1"),
        (run_of(":", "if then"), "step 2 of 2 (if then) failed with exit code 2:"),
        (run_of("A=1", exports=("A", "B")), "the steps never set B, which the run is to export"),
        (run_of(":", artifacts=("plan",)), "the steps left no readable file plan"),
        (run_of(":", working_dir="gone"), "the run failed with exit code 1:\nThere is no folder gone."),
        (
            run_of("sleep 60", "echo never", timeout=0.5),
            "step 1 of 2 (sleep 60) did not end within the run's timeout of 0.5 s",
        ),
    ],
)
def test_the_first_failure_ends_the_run_and_is_named(runner, lines, run, message):
    result = carry_out(runner, new_key("default"), run)
    assert isinstance(result, Failed)
    assert result.message.startswith(message)
    assert "never" not in lines


@pytest.mark.parametrize("ending", ["false", "exit 3", "trap : EXIT; false", "echo begun; sleep 60"])
def test_a_failure_keeps_what_was_exported_by_then(runner, ending):
    run = run_of(
        "A=1; NONE=", f"B=2; {ending}", "C=3", exports=("A", "B", "C", "NONE"), timeout=1 if "60" in ending else 30
    )
    assert carry_out(runner, new_key("default"), run).exports == {"A": "1", "B": "2"}


def test_no_secret_reaches_the_log_or_the_failure(runner, lines, control_plane):
    run = run_of(
        "echo s3cret-value; printf s3; printf cret; sleep 0.1; echo -value; printf '%01995d%s\\n' 0 s3cret-value",
        'echo "$KEY"; cat "$KUBECONFIG"; echo made-$((1000 + 1))',
        "set -x; TOKEN=made-$((1000 + 1))",
        'TOKEN=made-$((1000 + 2)); echo "$TOKEN"; false',
        variables={"KEY": "first-line\nsecond-line"},
        secrets=("s3cret-value", "first-line\nsecond-line"),
        exports=("TOKEN",),
        secret_exports=("TOKEN",),
    )
    result = carry_out(runner, new_key("default"), run)
    shown = "\n".join([*lines, result.message])
    assert "+ echo ***" in result.message
    assert [word for word in ("s3cr", "-line", "made-100", control_plane.token) if word in shown] == []


def test_a_key_runs_once_and_its_bounded_log_is_kept_for_the_logs_command(runner, cli, namespace, tmp_path):
    key, run = new_key(namespace, "migrate"), run_of(f"echo once >>{tmp_path}/count; seq -f '%090g' 9000")
    runner.start(key, run)
    carry_out(runner, key, run)
    runner.start(key, run)
    assert runner.state(key) is None
    assert (tmp_path / "count").read_text() == "once\n"
    carry_out(runner, new_key(namespace, "migrate", "drift"), run_of("echo no drift"))

    log = cli("logs", "shop", "migrate", "-f").out
    assert log.startswith("==> Earlier lines were dropped\n0")
    assert log.endswith("09000\n==> done\n")
    assert len(log) < 270_000
    assert "no drift" in cli("logs", "shop", "migrate", "--action", "drift").out
    assert "Did you mean migrate?" in cli("logs", "shop", "migrat", code=2).err
    assert "only of deploy, drift" in cli("logs", "shop", "migrate", "--action", "stop", code=2).err
    runner.forget(key.owner, "migrate")
    assert "nothing has run for shop" in cli("logs", "shop", "migrate", code=2).err


def test_steps_see_the_target_and_leave_no_child_behind(runner, tmp_path):
    remote = b"{current-context: far, contexts: [{name: far, context: {cluster: far}}], clusters: [{name: far}]}"
    steps = (f"sleep 60 & echo $! >{tmp_path}/pid", "AT=$(kubectl config get-contexts --no-headers)")
    key = new_key("default")
    runner.start(key, run_of(*steps, exports=("AT",), kubeconfig=remote, target_namespace="orders"))
    assert result_of(runner, key).exports["AT"].split() == ["*", "far", "far", "orders"]
    eventually(lambda: not is_alive(tmp_path / "pid"))


HOST = """
import signal, sys, time
from reconciler.masking import Masker
from reconciler.runners.local import LocalRunner
from reconciler.runners.model import Run
from tests.support.runs import new_key
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
LocalRunner(None, b"", Masker(), print).start(new_key("default"), Run("", (sys.argv[1],), 60))
open(sys.argv[2], "w").close()
time.sleep(60)
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_when_the_cli_is_killed_its_steps_may_tidy_up_and_nothing_stays(tmp_path, ending):
    scratch, pid = tmp_path / "scratch", tmp_path / "pid"
    scratch.mkdir()
    step = f"""sh -c 'trap "echo bye; : >{tmp_path}/tidied; exit" TERM; sleep 60 & echo $! >{pid}; wait'"""
    environment = os.environ | {"TMPDIR": str(scratch)}
    command = [sys.executable, "-c", HOST, step, started := tmp_path / "started"]
    with subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2]) as host:
        # On a busy machine the step can get this far before `start` has returned.
        eventually(lambda: started.exists() and pid.exists() and pid.read_text())
        host.send_signal(ending)
    eventually(lambda: not is_alive(pid) and not list(scratch.iterdir()))
    assert (tmp_path / "tidied").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"files": {"../up": b""}}, "no file inside the repository"),
        ({"files": {"out/file": b""}}, "a link leads this file out of the repository"),
        ({"files": {"/etc/file": b""}}, "That takes the daemon"),
        ({"exports": ("A; B",)}, "no name for a shell variable"),
        ({"variables": {"A": "\0"}}, "the variable A holds a zero byte"),
        ({"kubeconfig": b"token: ["}, "not readable as a YAML map"),
    ],
)
def test_bad_input_starts_nothing(runner, repo, tmp_path, more, message):
    (repo.path / "out").symlink_to(tmp_path)
    key = new_key("default")
    with pytest.raises(InvalidInputError, match=message):
        runner.start(key, run_of(":", checkout=repo.path, **more))
    assert runner.state(key) is None


def test_a_sealed_result_opens_only_whole_and_with_its_key():
    key, result = sealing.new_key(), Succeeded({"A": "b"}, {"plan": os.urandom(50_000)})
    sealed = sealing.seal(result, key)
    assert sealing.unseal(sealed, key) == result
    assert [sealing.unseal(text, key) for text in (sealed[:-20], b"", b"no result")] == [None] * 3
    assert sealing.unseal(sealed, sealing.new_key()) is None
    failure = Failed("no", 2, exports={"A": "b"}, salvage=b"state")
    assert sealing.unseal(sealing.seal(failure, key), key) == failure
    too_large = sealing.seal(Succeeded({}, {"plan": os.urandom(7 << 20)}), key)
    assert "exceed the limit of 6 MiB" in sealing.unseal(too_large, key).message
