"""After a restore from a backup, each object has a new UID and the backup tool as its only manager."""

import json

from tests.support.project import config_map


def test_what_left_git_meanwhile_is_deleted_with_approval_and_the_rest_is_pruned_as_before(project, kubectl):
    project.deploy(config_map("a"), config_map("b"), config_map("c"))
    items = list(project.live().values())
    kubectl(
        "replace",
        "--force",
        "--field-manager=backup",
        "-f-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}),
    )

    assert "as by a restore from a backup" in project.deploy(config_map("a"), config_map("b"), code=2).text
    assert project.names() == {"a", "b", "c"}
    project.apply("--allow-mass-prune")
    assert project.names() == {"a", "b"}
    project.deploy(config_map("a"))
    assert project.names() == {"a"}
