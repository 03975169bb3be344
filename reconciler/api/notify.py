"""Who hears of an owner, and what they have been told."""

from typing import Literal

from reconciler.api.component import LocalRef
from reconciler.api.model import Model


class NotifyTarget(Model):
    """Who hears of drift."""

    type: Literal["slack"]
    """The service."""
    secret_ref: LocalRef
    """A Secret whose key `url` holds the webhook URL."""


class Outbox(Model):
    """What has yet to be delivered, so that a restart loses nothing."""

    version: int = 1
    """Of this format."""
