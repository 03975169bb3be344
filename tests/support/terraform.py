"""Real OpenTofu, and a provider mirror that needs no registry."""

import os
import shutil

from reconciler.demo import tools

CONFIG_MAP_MODULE = """\
variable "namespace" { type = string }
variable "greeting" { default = "hello" }

resource "kubernetes_config_map_v1" "settings" {
  metadata {
    name      = "from-terraform"
    namespace = var.namespace
  }
  data = { greeting = var.greeting }
}

output "name" { value = kubernetes_config_map_v1.settings.metadata[0].name }
"""

# Nothing binds the claim, so the provider stays in the middle of creating it.
NEVER_READY = """\
variable "namespace" {}
resource "kubernetes_persistent_volume_claim_v1" "slow" {
  metadata {
    generate_name = "slow-"
    namespace     = var.namespace
  }
  spec {
    access_modes = ["ReadWriteOnce"]
    resources { requests = { storage = "1Mi" } }
  }
  timeouts { create = "5s" }
}
"""


def provider_mirror(folder):
    """Puts tofu on PATH, and makes `folder` a filesystem mirror of our providers under both default hosts."""
    tools.put_on_path("runs")
    providers = tools.ensure("runs")[0].parent / "plugins" / "registry.terraform.io"
    for host in ("registry.terraform.io", "registry.opentofu.org"):
        # OpenTofu follows no symlink here.
        shutil.copytree(providers, folder / host, copy_function=_link_or_copy)
    return folder


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
