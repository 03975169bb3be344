"""The `reconciler` command, and the one place where an error becomes an exit code."""

import gc
import io
import os
import signal
import sys
from importlib import import_module
from keyword import iskeyword

import click

from reconciler.errors import ReconcilerError

# Each is imported only when it is called, which keeps the others' libraries out of its start-up time.
_COMMANDS: dict[str, dict[str, tuple[str, ...]]] = {
    "Without a daemon": {"inspect": ("render", "diff"), "deploy": ("apply", "destroy"), "capture": ("capture",)},
    "Through the daemon": {
        "status": ("status", "history"),
        "wait": ("wait",),
        "changes": ("changes",),
        "logs": ("logs",),
        "approve": ("approve",),
        "rollback": ("rollback",),
        "requests": ("sync", "suspend", "resume", "stop", "start", "snooze"),
    },
    "Terraform": {"state": ("state",)},
    "Setting up": {"serve": ("run", "demo"), "inspect": ("crds",), "importing": ("import",)},
}
_MODULES = {name: module for group in _COMMANDS.values() for module, names in group.items() for name in names}
_EXAMPLES = """\b
Examples:
  reconciler demo
  reconciler diff deploy/prod --env prod -n shop
  reconciler apply deploy/prod --env prod -n shop
  reconciler status -A
"""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        function = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(import_module(f"reconciler.cli.{_MODULES[cmd_name]}"), function)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, group in _COMMANDS.items():
            commands = {name: self.get_command(ctx, name) for names in group.values() for name in names}
            with formatter.section(title):
                formatter.write_dl(
                    [(name, command.get_short_help_str(90)) for name, command in commands.items() if command]
                )


@click.group(
    cls=_Commands, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="reconciler")
@click.option("-n", "--namespace", hidden=True)
@click.option("--kubeconfig", hidden=True)
@click.option("--context", hidden=True)
@click.pass_context
def reconciler(ctx: click.Context, /, **before_the_command: str | None) -> None:
    """Keeps a Kubernetes cluster what Git says, and tells you exactly when it is not."""
    given = {name: value for name, value in before_the_command.items() if value}
    ctx.default_map = dict.fromkeys(_MODULES, given)


def main() -> None:
    # Decoded JSON holds no cycles, and the collector would walk all of it again and again.
    gc.set_threshold(200_000, 20, 20)
    # As Ctrl-C does, so that the record is saved and child processes are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(exit_code_of(sys.argv[1:]))


def exit_code_of(arguments: list[str]) -> int:
    try:
        return int(reconciler(arguments, prog_name="reconciler", standalone_mode=False) or 0)
    except SystemExit as verdict:
        return int(verdict.code or 0)
    except click.ClickException as error:
        _show_printably(error)
    except click.Abort:
        _complain("stopped before it was done")
    except ReconcilerError as error:
        _complain(error)
    except Exception as error:  # Exit code 1 would read as "differs", and a traceback could show a secret.
        if os.environ.get("RECONCILER_TRACEBACK"):
            raise
        _complain(f"unexpected {type(error).__name__}: {error}. Set RECONCILER_TRACEBACK=1 to see where.")
    return 2


def _show_printably(error: click.ClickException) -> None:
    from reconciler.cli import terminal

    error.show(said := io.StringIO())
    terminal.say(said.getvalue().rstrip("\n"), err=True)


def _complain(error: object) -> None:
    from reconciler.cli import terminal

    terminal.complain(error)
