import pytest

from reconciler.errors import InvalidInputError
from reconciler.render.manifests import manifests_in
from tests.support.manifests import config_map_yaml
from tests.support.rendering import SECRET_TEXT

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n"


def read(text):
    return manifests_in(text.encode(), "app.yaml")


def test_a_list_is_flattened_and_each_item_keeps_its_line():
    item = "- apiVersion: v1\n  kind: ConfigMap\n  metadata: {name: %s}\n"
    found = read("apiVersion: v1\nkind: List\nitems:\n" + item % "a" + item % "b")
    assert [(manifest.body["metadata"]["name"], manifest.origin.line) for manifest in found] == [("a", 4), ("b", 7)]


def test_the_items_of_a_typed_list_take_its_type():
    [found] = read("apiVersion: v1\nkind: SecretList\nitems: [{metadata: {name: a}}]")
    assert found.body == {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}


@pytest.mark.parametrize("rest", ["spec: {}", "items: [10.0.0.1]", "items: [{cidr: a}]", "items: []"])
def test_a_custom_kind_that_ends_in_list_is_one_object(rest):
    [found] = read(f"apiVersion: example.com/v1\nkind: AllowList\nmetadata: {{name: a}}\n{rest}")
    assert found.body["kind"] == "AllowList"


@pytest.mark.parametrize("annotation", ["argocd.argoproj.io/hook", "helm.sh/hook"])
def test_a_hook_is_named_after_its_generate_name(annotation):
    [found] = read(f"{HEAD}  generateName: migrate-\n  annotations: {{{annotation}: x}}")
    assert found.body["metadata"] == {"name": "migrate", "annotations": {annotation: "x"}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("apiVersion: v1\nknid: Secret\nmetadata: {name: a}", "8: kind is missing. Is the key on this line"),
        ("kind: Secret\napiversion: v1\nmetadata: {name: a}", "8: apiVersion is missing. Is the key on this line"),
        (HEAD, "9: metadata is empty"),
        (HEAD + "  name: 123", "10: metadata.name must be text, but is a number. Put it in quotes."),
        (HEAD + "  name: a\n  namespace: no", "11: metadata.namespace must be text, but is a boolean"),
        (HEAD + "  name: a\n  labels:\n    a: b\n    version: 1.10", "13: metadata.labels.version must be text"),
        (HEAD + f"  name: a\n  annotations: [{SECRET_TEXT}]", "11: metadata.annotations must be a map, but is a list"),
        (HEAD + "  generateName: a-", "10: metadata.generateName gives a new name each time"),
        ("apiVersion: v1\nkind: List\nitmes: []", "9: items is missing"),
        ("apiVersion: v1\nkind: List\nitems:\n- kind: A\n  apiVersion: 1", "11: apiVersion must be text"),
        (SECRET_TEXT, "7: this document is text, not a Kubernetes object"),
    ],
)
def test_a_flawed_object_gives_its_line_and_key(text, expected):
    with pytest.raises(InvalidInputError) as raised:
        read(f"{config_map_yaml('good')}---\n{text}")
    assert str(raised.value).startswith(f"app.yaml:{expected}")
    assert SECRET_TEXT not in str(raised.value)
