import pytest

from tests.support.drift_cases import CASES, remove_cluster_scoped_objects, run_step


@pytest.fixture(autouse=True)
def _clean_up(case, client, namespace):
    yield
    remove_cluster_scoped_objects(case, client, namespace)


def generations(client, namespace):
    kinds = [client.discovery.require("apps/v1", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")]
    found = [body["metadata"] for kind in kinds for body in client.objects(kind, namespace, metadata_only=True)]
    return {metadata["uid"]: metadata["generation"] for metadata in found}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_case_gets_its_verdict_and_is_healed(case, cli, client, traffic, namespace, tmp_path):
    case, file, printed = case.in_namespace(namespace), tmp_path / "repo" / "app.yaml", []

    def run(verb, code):
        printed.append(cli(verb, file.parent, "--env", "app", code=code).text)
        return printed[-1]

    run_step(case.before, namespace, tmp_path)
    file.parent.mkdir()
    file.write_text(case.manifests)
    run("apply", 0)
    run_step(case.tamper, namespace, tmp_path)
    file.write_text(case.next or case.manifests)

    report = run("diff", {"in-sync": 0, "differs": 1, "error": 2}[case.expect])
    if case.expect == "error":
        report += run("apply", 2)
    else:
        before = generations(client, namespace)
        run("apply", 0)
        assert all(now <= before.get(uid, now) + 1 for uid, now in generations(client, namespace).items())
        traffic.clear()
        run("diff", 0)
        run("apply", 0)
        assert traffic.writes == []

    run_step(case.after, namespace, tmp_path)
    assert [word for word in case.mentions if word not in report] == [], report
    assert [word for word in case.hides if word in "".join(printed)] == []
