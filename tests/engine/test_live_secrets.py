from reconciler.engine.live_secrets import learn_live
from reconciler.masking import Masker
from tests.support.manifests import config_map, manifest


def test_with_no_record_a_live_secret_is_masked_where_it_was_copied(project):
    def objects(second_name, age):
        names = {"login": f"{age}-password", second_name: f"{age}-token"}
        secrets = [manifest("v1", "Secret", name, stringData={"key": value}) for name, value in names.items()]
        return *secrets, config_map("copies", both=" ".join(names.values()), age=age)

    project.deploy(*objects("token-1", "former"))
    project.lose_record()
    project.write(*objects("token-2", "present"))
    shown = project.diff(code=1).text
    assert "former" in shown
    assert "former-" not in shown


def test_only_a_secret_teaches_and_a_token_not_its_namespace():
    masker, token = Masker(), {"token": "aHVudGVyMg==", "namespace": "c2hvcA=="}
    learn_live(masker, config_map("settings", key="plain-text"))
    learn_live(masker, manifest("v1", "Secret", "token", type="kubernetes.io/service-account-token", data=token))
    assert masker.text("plain-text hunter2 shop") == "plain-text *** shop"
