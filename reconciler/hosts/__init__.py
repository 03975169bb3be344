"""Which hosts an Environment may make the daemon call, and the gate that holds Git, helm and kustomize to that."""

from reconciler.hosts.addresses import is_link_local
from reconciler.hosts.rule import HostRefusedError, HostRule, Hosts

__all__ = ["HostRefusedError", "HostRule", "Hosts", "is_link_local"]
