"""Calls a function in a process of its own, which the kernel denies more than so much memory and processor time."""

import json
import subprocess
import sys
from pathlib import Path

_CALL = """
import importlib, json, resource, sys
module, name, mib, *arguments = sys.argv[1:]
function = getattr(importlib.import_module(module), name)
resource.setrlimit(resource.RLIMIT_DATA, (int(mib) << 20, resource.RLIM_INFINITY))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
print(json.dumps(function(*arguments)))
"""


def capped(function, *arguments, mib):
    """It gets its arguments as text, and gives back JSON."""
    root = Path(__file__).parents[2]
    module = ".".join(Path(function.__code__.co_filename).relative_to(root).with_suffix("").parts)
    argv = [sys.executable, "-c", _CALL, module, function.__name__, str(mib), *arguments]
    done = subprocess.run(argv, cwd=root, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
