import pytest
import yaml

from reconciler.errors import InvalidInputError
from reconciler.plan.normalise import normalised

WEBHOOKS = "admissionregistration.k8s.io/v1 MutatingWebhookConfiguration"
ROLE = "rbac.authorization.k8s.io/v1 ClusterRole"


def body(kind, fields):
    api_version, kind = kind.split()
    return {"apiVersion": api_version, "kind": kind, "metadata": {}} | yaml.safe_load(f"{{{fields}}}")


@pytest.mark.parametrize(
    ("kind", "written", "sent"),
    [
        ("v1 ConfigMap", "metadata: {uid: u, generation: 2}, status: {}, data: {a: null, b: b}", "data: {a: '', b: b}"),
        ("v1 ConfigMap", "data: null, binaryData: {a: null}", "binaryData: {a: ''}"),
        ("v1 Secret", "data: {a: null}, stringData: {b: null}", "data: {a: '', b: ''}"),
        ("v1 Secret", "data: {a: YQ==, b: YQ==}, stringData: {b: b}", "data: {a: YQ==, b: Yg==}"),
        ("v1 Secret", r'data: {a: "YW\nJj\n"}', "data: {a: YWJj}"),
        ("v1 Service", "spec: {clusterIP: '', ports: [{port: 1, nodePort: 0}]}", "spec: {ports: [{port: 1}]}"),
        ("v1 Service", "spec: {clusterIP: None}", "spec: {clusterIP: None}"),
        ("v1 PersistentVolumeClaim", "spec: {volumeName: '', storageClassName: ''}", "spec: {storageClassName: ''}"),
        (
            "v1 ReplicationController",
            "spec: {template: {metadata: {labels: {a: b}}}}",
            "metadata: {labels: {a: b}}, spec: {template: {metadata: {labels: {a: b}}}}",
        ),
        (ROLE, "aggregationRule: {}, rules: []", "aggregationRule: {}"),
        (ROLE, "rules: []", "rules: []"),
        (WEBHOOKS, "webhooks: [{clientConfig: {caBundle: Cg==}}]", "webhooks: [{clientConfig: {}}]"),
        (WEBHOOKS, "webhooks: [{clientConfig: {caBundle: YQ==}}]", "webhooks: [{clientConfig: {caBundle: YQ==}}]"),
        (
            "v1 Pod",
            "spec: {containers: [{env: [{name: A, value: a}, {name: B}, {name: A, value: b}]}]}",
            "spec: {containers: [{env: [{name: B}, {name: A, value: b}]}]}",
        ),
        (
            "v1 Pod",
            "spec: {containers: [], hostAliases: [{ip: a, hostnames: [x]}, {ip: a, hostnames: [z]}]}",
            "spec: {containers: [], hostAliases: [{ip: a, hostnames: [x, z]}]}",
        ),
        (
            "v1 Pod",
            "spec: {containers: [{ports: [{containerPort: 80, name: http}, {containerPort: 80, protocol: TCP}]}]}",
            "spec: {containers: [{ports: [{containerPort: 80, name: http, protocol: TCP}]}]}",
        ),
        (
            "batch/v1 Job",
            "spec: {selector: {matchLabels: {controller-uid: u}}, template: {metadata: {labels: {controller-uid: u}}}}",
            "spec: {template: {metadata: {labels: {}}}}",
        ),
        ("example.com/v1 Release", "metadata: {labels: null}, data: null, spec: {a: null}", "spec: {a: null}"),
    ],
)
def test_only_what_the_author_meant_is_sent(kind, written, sent):
    manifest = body(kind, written)
    assert normalised(manifest) == body(kind, sent)
    assert manifest == body(kind, written)


@pytest.mark.parametrize("fields", ["data: {pin: not base64 1234}", "stringData: {pin: 1234}"])
def test_a_bad_secret_value_is_refused_by_its_key_alone(fields):
    with pytest.raises(InvalidInputError, match=r"\.pin is not") as caught:
        normalised(body("v1 Secret", fields))
    assert "1234" not in str(caught.value)


@pytest.mark.parametrize(
    ("declared", "sent"),
    [
        ("HOST=a URL=$(HOST) HOST=b", "HOST=a URL=$(HOST) HOST=b"),
        ("OPTS=a OPTS=$(OPTS)b", "OPTS=a OPTS=$(OPTS)b"),
        ("HOST=a URL=$(HOST) HOST=a", "HOST=a URL=$(HOST)"),
        ("URL=a HOST=b URL=$(HOST)", "HOST=b URL=$(HOST)"),
    ],
)
def test_a_repeated_variable_stays_where_references_can_see_it(declared, sent):
    env = [dict(zip(("name", "value"), pair.split("="), strict=True)) for pair in declared.split()]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [{"env": env}]}}
    assert [
        f"{variable['name']}={variable['value']}" for variable in normalised(pod)["spec"]["containers"][0]["env"]
    ] == sent.split()
