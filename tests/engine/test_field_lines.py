"""The server's refusal of a field gives that field's line, which each file here marks with the object's name."""

import json
import re

from tests.support.charts import write_chart
from tests.support.cli import Cli
from tests.support.manifests import namespace_named
from tests.support.project import component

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
apiVersion: v1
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
    marked = {line.partition("# ")[2]: str(index) for index, line in enumerate(PLAIN.splitlines(), 1) if "# " in line}

    def places(output):
        return {name: line for line, name in re.findall(r"app/all\.yaml:(\d+): \w+ \S+/(\w+): ", output.text)}

    # What goes into a new Namespace can be checked only once the rollout has made that.
    project.describe(app, variables=variables, target={"namespace": other_namespace})
    project.write(namespace_named(other_namespace))
    (project.root / "app/all.yaml").write_text(PLAIN)
    refused = project.apply(code=2)
    assert places(refused) == marked
    assert re.search(r"patches\[0\]: Pod \S+/patched: ", refused.text)
    assert "spec.containers[0].resources.limits.memory is no quantity" in refused.text
    assert places(project.diff(code=2)) == marked


def test_a_field_that_an_overlay_has_set_is_blamed_on_its_patch(project):
    def pod(name, spec="containers: [{name: app, image: app:1}]"):
        return f"---\napiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\nspec:\n  {spec}\n"

    files = {
        "base/kustomization.yaml": "resources: [pods.yaml]",
        "base/pods.yaml": "".join(map(pod, ("merged", "added", "listed", "inline"))),
        "app/merge.yaml": pod("merged", "containers:\n  - name: app\n    imagePullPolicy: Seldom")
        + pod("added", "containers:\n  - name: ap"),
        "app/list.yaml": "- {op: add, path: /spec/hostname, value: a}\n- {op: add, path: /spec/dnsPolicy, value: Any}",
        "app/kustomization.yaml": "resources: [../base]\nnamePrefix: x\npatches:\n- path: merge.yaml\n"
        "- {path: list.yaml, target: {name: listed}}\n"
        "- {target: {name: inline}, patch: '- {op: add, path: /spec/restartPolicy, value: Often}'}",
    }
    for name, text in files.items():
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / name).write_text(text)
    assert {name: place for place, name in re.findall(r"(\S+): Pod \S+/x(\w+): ", project.apply(code=2).err)} == {
        "merged": "app/merge.yaml:8",
        "added": "app/merge.yaml:15",
        "listed": "app/list.yaml:2",
        "inline": "app/kustomization.yaml:6",
    }
    (project.root / "app/merge.yaml").write_text(pod("merged", "containers:\n  - name: app\n    image: '{{ .image }}'"))
    assert "app/merge.yaml:8: the image of the container app" in project.apply(code=2).err


def test_a_number_in_a_secret_gives_its_line_and_not_its_value(project):
    project.write()
    (project.root / "app/login.yaml").write_text(
        "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  pin: 4711"
    )
    message = project.apply(code=2).err
    assert "app/login.yaml:5: Secret a: stringData.pin must be text, but is a number. Put it in quotes." in message
    assert "4711" not in message


def marked_place(text):
    return next(f":{index}: " for index, line in enumerate(text.splitlines(), 1) if line.endswith("# here"))


def test_what_is_refused_before_it_is_sent_gives_its_fields_line(project):
    pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n  - {name: a, image: a}\n  - name: b\n"
    project.write()
    for text in (
        "kind: Ingress\nmetadata: {name: a}\napiVersion: extensions/v1beta1  # here",
        "kind: PodSecurityPolicy\nmetadata: {name: a}\napiVersion: policy/v1beta1  # here",
        "apiVersion: v1\nkind: List\nitems:\n- apiVersion: v1\n  kind: Secrte  # here\n  metadata: {name: a}",
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: '{{ .Release.Name }}'  # here",
        pod + "    image: 'b:{{ .tag }}'  # here",
    ):
        (project.root / "app/a.yaml").write_text(text)
        assert f"app/a.yaml{marked_place(text)}" in project.diff(code=2).text
    (project.root / "app/kustomization.yaml").write_text("resources: [a.yaml]\nnamePrefix: x-")
    assert "app/a.yaml:8: " in project.diff(code=2).text
    (project.root / "app/a.yaml").write_text(pod + "    image: b")
    project.describe(component("app", images=[{"name": "b", "newImage": "b:{{ .tag }}"}]))
    assert "app/a.yaml:1: the image of the container b" in project.diff(code=2).text


def test_a_refusal_of_a_charts_object_names_its_template(project):
    write_chart(project.root / "app", {"templates/web.yaml": PLAIN.partition("---")[0]})
    assert "app/templates/web.yaml: ConfigMap " in project.apply(code=2).text


def test_a_slip_in_a_resource_given_with_f_gives_its_line(tmp_path):
    def resource(kind, rest, version="v1alpha1"):
        return f"---\nkind: {kind}\nmetadata: {{name: a}}\napiVersion: reconciler.dev/{version}\n{rest}\n"

    instance = resource("TemplateInstance", "spec: {template: a}")
    for text in (
        resource("Environment", "spec:\n  components:\n  - name: a\n    path: a\n    wait: soon  # here"),
        resource("Environment", "spec:\n  prune: true\n  source:  # here\n    ref: main"),
        resource("Environment", "spec: {}", "v2  # here"),
        resource("Enviroment  # here", ""),
        resource("TemplateInstance", "spec:\n  template: a\n  snyc: true  # here"),
        instance + resource("Template", "resources:\n  manifets: []  # here"),
    ):
        (tmp_path / "a.yaml").write_text(text)
        assert f"a.yaml{marked_place(text)}" in Cli("default")("render", "-f", tmp_path, code=2).err
