"""After a restore from a backup, each object has a new UID and the backup tool as its only manager."""

import json

import pytest

from tests.support.manifests import config_map


@pytest.mark.parametrize("with_record", [True, False])
def test_what_left_git_meanwhile_is_deleted_with_approval_and_pruning_goes_on(project, kubectl, with_record):
    project.deploy(config_map("a", key="1", old="1"), config_map("b", key="value"), config_map("c", key="value"))
    saved = list(project.live().values())
    backup = json.dumps({"apiVersion": "v1", "kind": "List", "items": saved})
    kubectl("replace", "--force", "--field-manager=backup", "-f-", stdin=backup)
    marks = {name: saved[0]["metadata"][name] for name in ("labels", "annotations")}
    copy = config_map("copy", key="value") | {"metadata": {"name": "copy", **marks}}
    kubectl("create", "--field-manager=copier", "-f-", stdin=json.dumps(copy))
    if not with_record:
        project.lose_record()

    refusal = project.deploy(config_map("a", key="1"), config_map("b", key="value"), code=2).text
    assert ("as by a restore from a backup" if with_record else "the record was lost") in refusal
    assert project.names() == {"a", "b", "c", "copy"}
    project.apply("--allow-mass-prune")
    assert project.names() == {"a", "b", "copy"}
    assert not with_record or project.live()["a"]["data"] == {"key": "1"}
    project.deploy(config_map("a", key="1"))
    assert project.names() == {"a", "copy"}
