import json

from tests.support.manifests import deployment
from tests.support.mutating_webhook import mutating_webhook

IMAGE = "spec.template.spec.containers[app].image"


def web(image, **labels):
    body = deployment(image=image)
    body["metadata"] |= {"labels": labels, "annotations": {"checked": "never"}}
    return body


def test_what_admission_stamps_or_rewrites_once_is_no_drift_and_hides_none(app, kubectl, namespace, traffic, tmp_path):
    def image():
        return kubectl.json("deployment/web")["spec"]["template"]["spec"]["containers"][0]["image"]

    with mutating_webhook(kubectl, namespace, tmp_path):
        app.apply(web("app:1"))
        traffic.clear()
        assert (app.drifted(), traffic.dry_runs) == ({}, [])

        kubectl("label", "deployment/web", "seen=yes", "--field-manager=some-operator")
        assert app.drifted() == {}
        app.apply()
        assert traffic.writes == []

        app.declare(web("app:1", tier="front"))
        assert list(app.drifted()) == ["metadata.labels.tier"]
        app.apply()
        assert (image(), app.drifted()) == ("mirror/app:1", {})

        kubectl("set", "image", "deployment/web", "app=debug:1")
        assert list(app.drifted()) == [IMAGE]
        app.apply(web("app:2"))
        assert image() == "app:2"

        app.declare(web("app:2", unpatchable="yes"))
        assert f"error: Deployment {namespace}/web: Internal error" in app.run("apply", code=2).text


def test_a_value_written_under_our_managers_name_does_not_pass_for_admissions(app, kubectl):
    app.apply(web("app:1"))
    edited = kubectl.json("deployment/web")
    edited["spec"]["template"]["spec"]["containers"][0]["image"] = "debug:1"
    edited["metadata"] |= {"resourceVersion": None, "managedFields": None}
    kubectl(
        "apply", "--server-side", "--force-conflicts", "--field-manager=reconciler", "-f-", stdin=json.dumps(edited)
    )
    assert IMAGE in app.drifted()
