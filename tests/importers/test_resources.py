"""CloudKnit, Kubean and Stakater, whose resources have much the same fields as ours."""


def test_cloudknit_components_are_renamed_along_with_what_refers_to_them(run_import):
    result = run_import("cloudknit")
    network, archive = result.components["base-network"], result.components["archive"]
    assert result.resources[0]["metadata"]["labels"] == {"reconciler.dev/team": "loans"}
    assert (network["variablesFile"]["path"], network["outputs"]) == ("test/network.tfvars", [{"name": "subnets"}])
    assert (network["destroyProtection"], network["aws"]) == (True, {"region": "us-east-1"})
    assert archive["dependsOn"] == ["base-network"]
    assert archive["variables"] == [
        {"name": "subnet", "valueFrom": "base-network.subnets[0]"},
        {"name": "copies", "value": "2"},
    ]
    assert (archive["module"]["version"], archive["overlayFiles"][0]["paths"]) == ("1.10", ["extra.tf"])
    assert "autoApprove" not in result.spec
    assert "to the key archive of the Secret team-loans" in result.err


def test_an_operation_that_kubean_has_run_does_not_run_again(run_import):
    result = run_import("kubean")
    assert [(resource["kind"], resource["metadata"]["name"]) for resource in result.resources] == [
        ("ConfigMap", "branch-hosts"),
        ("Cluster", "branch"),
        ("ClusterOperation", "branch-grow"),
        ("Manifest", "release"),
        ("LocalArtifactSet", "offline"),
    ]
    assert result.named("branch-grow")["spec"] == {
        "cluster": "branch",
        "image": "registry.example/spray:1",
        "actionType": "playbook",
        "action": "scale.yml",
        "extraArgs": "--limit=shelf1",
        "preHook": [{"actionType": "shell", "action": "date"}],
    }
    assert result.named("release")["spec"]["components"][0]["versionRange"] == ["1.29", "1.30"]
    assert "cluster.yaml:33: not imported: Kubean has started it" in result.err
    assert "cluster.yaml:8: this Secret is not imported" in result.err


def test_an_operation_without_its_cluster_comes_after_the_inventory_beside_it(run_import, tmp_path):
    config_map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: ops}, data: {%s: 'all: {}'}}"
    (tmp_path / "hosts.yaml").write_text(config_map % ("hosts", "hosts.yml"))
    (tmp_path / "other.yaml").write_text(config_map % ("other", "motd"))
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "hosts.yaml").write_text(config_map % ("old", "hosts.yml"))
    (tmp_path / "grow.yaml").write_text(
        "{apiVersion: kubean.io/v1alpha1, kind: ClusterOperation, metadata: {name: grow},"
        " spec: {cluster: branch, image: spray, actionType: playbook, action: scale.yml}}"
    )
    result = run_import(tmp_path)
    assert [resource["metadata"] for resource in result.resources] == [
        {"name": "hosts", "namespace": "ops"},
        {"name": "grow"},
    ]


def test_a_template_without_its_instances_says_what_is_healed_differently(run_import):
    result = run_import(
        "template.yaml",
        """
        apiVersion: templates.stakater.com/v1alpha1
        kind: Template
        metadata: {name: staff}
        resources:
          manifests:
            - {apiVersion: v1, kind: ServiceAccount, metadata: {name: clerk}}
            - {apiVersion: v1, kind: ConfigMap, metadata: {name: rota, labels: {x/ignore-resource-updates: ""}}}
        """,
    )
    clerk, rota = (manifest["metadata"] for manifest in result.named("staff")["resources"]["manifests"])
    assert (clerk.get("annotations"), rota["annotations"]) == (None, {"reconciler.dev/drift": "ignore"})
    assert "manifests[0]: edits to a ServiceAccount are now undone too" in result.err
    assert "manifests[1]: it is no longer restored once deleted" in result.err
    assert result.named("staff")["allowedNamespaces"] == {}
    assert "allowedNamespaces: {} lets a TemplateInstance in any namespace use it, as before" in result.err


def test_stakaters_templates_keep_their_meaning(run_import):
    result = run_import("stakater")
    template, group = result.named("reading-room"), result.named("reading-rooms")
    (room,) = template["resources"]["manifests"]
    assert room["data"] == {"home": "${namespace}", "seats": "${SEATS}"}
    assert group["spec"]["drift"] == {"ignore": [{"kind": "ConfigMap", "name": "room", "paths": ["*"]}]}
    assert template["parameters"] == [{"name": "SEATS", "value": "12"}]
    assert template["allowedNamespaces"]["matchExpressions"][0]["values"] == ["default"]
    assert (group["kind"], group["spec"]["selector"]) == (
        "ClusterTemplateInstance",
        {"matchLabels": {"public": "true"}},
    )
    for note in (":1: a field or an object that you drop", ":16: resources.gotemplate: Go", ":32: spec.parameters[0]"):
        assert f"templates.yaml{note}" in result.err
