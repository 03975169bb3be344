"""The real command line, run in the test's process to save a second of start-up on every call."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from reconciler.cli import terminal
from reconciler.cli.main import exit_code_of
from reconciler.masking import Masker


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)


@dataclass
class Cli:
    namespace: str

    def __call__(self, *arguments, code=0):
        """`code` is the exit code to insist on; None accepts any. A later -n wins over the test's namespace."""
        terminal.masker = Masker()  # As in a new process, it knows no secret from an earlier call.
        with redirect_stdout(_text_over_bytes()) as out, redirect_stderr(io.StringIO()) as err:
            exit_code = exit_code_of(["-n", self.namespace, *map(str, arguments)])
        result = Result(exit_code, out.buffer.getvalue().decode(), err.getvalue())
        assert code in (None, exit_code), f"exit {exit_code}, not {code}:\n{result.text}"
        return result


def _text_over_bytes():
    """A patch is written as bytes."""
    return io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="", write_through=True)
