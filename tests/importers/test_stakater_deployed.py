"""Stakater's resources, imported and then deployed by the real daemon."""

from reconciler.render.yaml_reader import read_documents
from tests.support.cli import Cli
from tests.support.manifests import config_map
from tests.support.waiting import eventually

THEIRS = """
apiVersion: templates.stakater.com/v1alpha1
kind: Template
metadata: {name: ID-room}
parameters:
  - {name: CPU, value: "2"}
  - {name: FLOOR, value: "0.25", validation: "^[0-9.]+$"}
resources:
  manifests:
    - apiVersion: v1
      kind: LimitRange
      metadata: {name: "limits-${namespace}"}
      spec: {limits: [{type: Container, default: {cpu: "${{CPU}}"}, defaultRequest: {cpu: "${{FLOOR}}"}}]}
    - {apiVersion: v1, kind: ServiceAccount, metadata: {name: clerk}, imagePullSecrets: [{name: pull}]}
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: "rota-${NAMESPACE}", labels: {multi-tenant-operator/ignore-resource-updates: ""}}
      data: {cpu: "${CPU}"}
    - {apiVersion: v1, kind: Secret, metadata: {name: pull}, type: kubernetes.io/dockercfg, data: {.dockercfg: e30=}}
---
apiVersion: templates.stakater.com/v1alpha1
kind: ClusterTemplateInstance
metadata: {name: ID-rooms}
spec:
  template: ID-room
  selector: {matchLabels: {ID-public: true}}
  parameters: [{name: CPU, value: "2.5"}]
  sync: true
---
apiVersion: templates.stakater.com/v1alpha1
kind: Template
metadata: {name: ID-copies}
resources:
  resourceMappings:
    secrets: [{name: key, namespace: ID-office}]
    configMaps: [{name: hours, namespace: ID-office}]
---
apiVersion: templates.stakater.com/v1alpha1
kind: TemplateInstance
metadata: {name: copies, namespace: ID-annex}
spec: {template: ID-copies, sync: true}
"""


def test_stakaters_manifests_and_copies_deploy_and_are_kept_as_they_were(platform, tmp_path):
    room = platform.namespace("room", labels={f"{platform.id}-public": "true"})
    office, annex, rota = platform.namespace("office"), platform.namespace("annex"), f"rota-{room}"
    platform.apply(config_map("hours", opens="9"), office)
    platform.apply(config_map("key", door="YnJhc3M=") | {"kind": "Secret", "type": "library.example/key"}, office)
    (file := tmp_path / "theirs.yaml").write_text(THEIRS.replace("ID-", f"{platform.id}-"))
    rooms, copies = platform.known(f"{platform.id}-rooms"), platform.known("copies", annex)
    for document in read_documents(Cli("")("import", file).out.encode(), "out"):
        platform.apply(document.value, document.value["metadata"].get("namespace", ""))
    rooms.until_counts(matched=1, deployed=1, Ready=True)
    copies.until(Ready=True)

    assert platform.get(room, f"limits-{room}", "LimitRange")["spec"]["limits"] == [
        {"type": "Container", "default": {"cpu": "2500m"}, "defaultRequest": {"cpu": "250m"}}
    ]
    key = platform.get(annex, "key", "Secret")
    assert (key["type"], key["data"]) == ("library.example/key", {"door": "YnJhc3M="})
    assert (platform.data(annex, "hours"), platform.data(room, rota)) == ({"opens": "9"}, {"cpu": "2.5"})

    platform.edit(room, "clerk", "ServiceAccount", imagePullSecrets=[{"name": "other"}])
    platform.edit(room, rota, data={"cpu": "edited"})
    platform.edit(room, "pull", "Secret", data={".dockercfg": "eyB9"})
    platform.until_data(room, "pull", {".dockercfg": "e30="}, "Secret")
    rooms.settle()
    assert platform.get(room, "clerk", "ServiceAccount")["imagePullSecrets"] == [{"name": "other"}]
    assert platform.data(room, rota) == {"cpu": "edited"}

    rooms.patch(parameters=[{"name": "CPU", "value": "3"}])
    platform.until_data(room, rota, {"cpu": "3"})
    platform.delete(room, rota)
    platform.delete(room, "clerk", "ServiceAccount")
    platform.until_data(room, rota, {"cpu": "3"})
    assert eventually(lambda: platform.get(room, "clerk", "ServiceAccount"))["imagePullSecrets"] == [{"name": "pull"}]
