import pytest

from reconciler.render.prepare import prepare
from tests.support.charts import write_chart
from tests.support.manifests import config_map_yaml, deployment_yaml
from tests.support.rendering import SECRET_TEXT, variables

SCALE = '[{"op": "replace", "path": "/spec/replicas", "value": 3}]'
INGRESS = """\
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: api}
spec:
  rules: [{host: old.example}]
  tls: [{hosts: [old.example], secretName: tls}]
"""


@pytest.fixture
def shop(tree):
    return tree.write({"app/a.yaml": deployment_yaml() + "---\n" + config_map_yaml("settings"), "app/b.yaml": INGRESS})


def test_patches_change_only_their_targets_and_keep_order_and_origin(shop):
    expected = shop.objects()
    expected["web"]["spec"]["replicas"] = 3
    expected["settings"]["data"]["on"] = "no"
    patches = [{"patch": SCALE, "target": {"name": "w.*"}}, {"patch": config_map_yaml("settings", "{'on': 'no'}")}]
    assert shop.objects(patches=patches) == expected
    assert list(shop.origins(patches=patches).items()) == list(shop.origins().items())


def test_a_renamed_object_keeps_its_origin(shop):
    patch = '[{"op": "replace", "path": "/metadata/name", "value": "new"}, '
    patch += '{"op": "add", "path": "/metadata/annotations", "value": {"a": "b"}}]'
    assert shop.origins(patches=[{"patch": patch, "target": {"kind": "ConfigMap"}}])["new"] == "app/a.yaml:13"


def test_a_patch_can_delete_an_object(shop):
    patch = {"patch": "$patch: delete\nkind: Any\nmetadata: {name: any}", "target": {"kind": "Ingress"}}
    assert list(shop.objects(patches=[patch])) == ["web", "settings"]


def test_a_patch_file_is_interpolated(shop):
    shop.write({"patch.yaml": config_map_yaml("settings", "{key: {{ env.name }}}")})
    assert shop.objects(patches=[{"path": "../patch.yaml"}], scope=variables())["settings"]["data"] == {"key": "prod"}


def test_a_patch_file_in_the_folder_is_not_an_object_of_its_own(shop):
    shop.write({"app/patch.yaml": config_map_yaml("settings", "{key: new}")})
    rendered = shop.render(patches=[{"path": "patch.yaml"}])
    assert [found.body["data"] for found in rendered.manifests if "data" in found.body] == [{"key": "new"}]


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ({"patch": SCALE, "target": {"kind": "StatefulSet"}}, "the patch matches no object. Its target is: kind Sta"),
        ({"patch": SCALE, "target": {"labelSelector": "a=b"}}, "the patch matches no object"),
        (
            {"patch": config_map_yaml("absent", f"{{a: {SECRET_TEXT}}}")},
            "a patch matches no object: there is no ConfigMap",
        ),
        ({"patch": SCALE.replace("3", f'"{SECRET_TEXT}"')}, "a JSON patch needs a target"),
        ({"patch": SCALE, "target": {"kind": "ConfigMap"}}, "a patch cannot replace /spec/replicas: no such path"),
    ],
)
def test_a_patch_that_does_not_fit_is_named(shop, patch, expected):
    good = {"patch": SCALE, "target": {"kind": "Deployment"}}
    assert shop.error(patches=[good, patch, good]).startswith(f"patches[1]: {expected}")


def test_a_secret_that_a_patch_adds_is_masked(tree):
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n"
    request = tree.write({"app/a.yaml": secret}).request(
        patches=[{"patch": f"{secret}stringData: {{a: {SECRET_TEXT}}}"}]
    )
    prepare(request).run()
    assert request.masker.text(SECRET_TEXT) == "***"


def test_images_are_replaced_in_any_container_list(tree):
    spec = {
        "initContainers": ["host:5000/api", "host:5000/api-tools:1"],
        "containers": ["host:5000/api:1", "host:5000/api:1@sha256:00"],
    }
    lists = ", ".join(f"{key}: {[{'image': image} for image in images]}" for key, images in spec.items())
    tree.write({"app/a.yaml": f"apiVersion: a.example/v1\nkind: Own\nmetadata: {{name: a}}\nspec: [{{{lists}}}]"})
    [found] = tree.objects(images=[{"name": "host:5000/api", "newImage": "new:2"}])["a"]["spec"]
    images = [container["image"] for containers in found.values() for container in containers]
    assert images == ["new:2", "host:5000/api-tools:1", "new:2", "new:2"]


def test_an_image_that_nothing_uses_is_noted(shop):
    notes = shop.render(images=[{"name": "webb", "newImage": "web:2"}]).notes
    assert notes == ("images: no container uses webb. Did you mean web?",)


def test_a_host_rewrites_rules_and_tls(shop):
    assert shop.objects(hosts=[{"ingress": "api", "host": "new.example"}])["api"]["spec"] == {
        "rules": [{"host": "new.example"}],
        "tls": [{"hosts": ["new.example"], "secretName": "tls"}],
    }


def test_a_host_for_no_ingress_is_an_error(shop):
    message = shop.error(hosts=[{"ingress": "apii", "host": "new.example"}])
    assert message == "hosts[0]: there is no Ingress apii. Did you mean api?"


def test_a_chart_is_patched_too(tree):
    write_chart(tree.root / "app", {"templates/main.yaml": deployment_yaml() + "---\n" + INGRESS})
    objects = tree.objects(
        patches=[{"patch": SCALE, "target": {"kind": "Deployment"}}],
        images=[{"name": "web", "newImage": "web:2"}],
        hosts=[{"ingress": "api", "host": "new.example"}],
    )
    assert objects["web"]["spec"]["replicas"] == 3
    assert objects["web"]["spec"]["template"]["spec"]["containers"][0]["image"] == "web:2"
    assert objects["api"]["spec"]["rules"] == [{"host": "new.example"}]
