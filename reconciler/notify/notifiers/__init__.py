"""The services that can be told. Each name in `NotifierType` has a module here, which defines its `NOTIFIER`."""

from importlib import import_module
from typing import get_args

from reconciler.api.notify import NotifierType
from reconciler.notify.notifier import Notifier

NOTIFIERS: dict[str, Notifier] = {name: import_module(f"{__name__}.{name}").NOTIFIER for name in get_args(NotifierType)}
