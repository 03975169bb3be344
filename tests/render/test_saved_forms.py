"""The forms that only a real API server can judge, through the CLI."""

import re

from tests.support.manifests import config_map_yaml

WEB = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          image: web:1
          env:
            - {name: PORT, value: "80"}
"""


def test_an_export_is_in_sync_and_a_slip_names_its_place_and_prunes_nothing(tree, cli, kubectl):
    def run(command, text, code):
        return cli(command, tree.write({"app/all.yaml": text}).root / "app", "--env", "shop", code=code)

    clean = f"{config_map_yaml('a')}---\n{WEB}"
    run("apply", clean, 0)
    run("diff", kubectl("get", "configmap/a", "deployment/web", "--output=yaml", "--show-managed-fields"), 0)
    for old, new, message in (
        ('"80"', "80", r'all.yaml:19: Deployment \S+: .*env\[name="PORT"\].value: expected string'),
        ("{key: value}", "{key: 1.10}", r"all.yaml:5: ConfigMap \S+: data.key: expected string"),
        ("apps/v1", "extensions/v1beta1", "all.yaml:7: Deployment web: .* as extensions/v1beta1. Use apps/v1"),
        ("kind: Dep", "knid: Dep", "all.yaml:8: kind is missing. Is the key on this line a misspelling"),
    ):
        assert re.search(message, run("apply", clean.replace(old, new), 2).err)
    run("diff", clean, 0)
