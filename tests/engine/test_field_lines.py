"""The server's refusal of a field gives that field's line, which each file here marks with the object's name."""

import json
import re

from tests.support.project import component, namespace_named

PLAIN = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: number}
data:
  app: fine
  app.properties: 1.10  # number
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: sound}}
  - apiVersion: v1
    kind: Service
    metadata: {name: listed}
    spec:
      ports:
        - {port: 80, name: web}
        - port: 81
          nmae: admin  # listed
---
apiVersion: v1
kind: Pod
metadata: {name: quantity}
spec:
  containers:
    - name: app
      image: app:1
      resources:
        limits:
          memory: 1gb  # quantity
---
apiVersion: v1
kind: Pod
metadata: {name: required}
spec:
  containers:
    - {name: app, image: app:1}
    - name: sidecar  # required
---
apiVersion: v1
kind: Pod
metadata: {name: interpolated}
spec:
  containers: [{name: app, image: app:1}]
  restartPolicy: {{ env.vars.POLICY }}  # interpolated
---
apiVersion: v1  # patched
kind: Pod
metadata: {name: patched}
spec:
  containers: [{name: app, image: app:1}]
  restartPolicy: Never
"""


def test_each_refusal_gives_its_fields_line_unless_a_patch_set_the_field(project, other_namespace):
    patch = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "patched"}, "spec": {"restartPolicy": "Seldom"}}
    app = component("app", interpolate=True, patches=[{"patch": json.dumps(patch)}])
    variables = [{"name": "POLICY", "value": "Often"}]
    marked = {line.partition("# ")[2]: str(at) for at, line in enumerate(PLAIN.splitlines(), 1) if "# " in line}

    def places(output):
        return {name: line for line, name in re.findall(r"app/all\.yaml:(\d+): \w+ \S+/(\w+): ", output.text)}

    # What goes into a new Namespace can be checked only once the rollout has made that.
    project.describe(app, variables=variables, target={"namespace": other_namespace})
    project.write(namespace_named(other_namespace))
    (project.root / "app/all.yaml").write_text(PLAIN)
    refused = project.apply(code=2)
    assert places(refused) == marked
    assert "spec.containers[0].resources.limits.memory is no quantity" in refused.text
    assert places(project.diff(code=2)) == marked


def test_a_number_in_a_secret_gives_its_line_and_not_its_value(project):
    project.write()
    (project.root / "app/login.yaml").write_text(
        "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  pin: 4711"
    )
    message = project.apply(code=2).err
    assert "app/login.yaml:5: Secret a: stringData.pin must be text, but is a number. Put it in quotes." in message
    assert "4711" not in message
