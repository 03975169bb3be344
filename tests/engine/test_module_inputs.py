"""Which files decide that a module is due."""

import pytest

from reconciler.engine.files import Checkout
from reconciler.engine.runs.inputs import digests_of


@pytest.mark.parametrize(
    ("code", "read", "unread"),
    [
        ('file("${path.module}/../policy.json")', "policy.json", "other.json"),
        ('"is ${file("../my policy.json")}"', "my policy.json", "other.json"),
        ('file(format("%s/../policy.json", path.root))', "policy.json", "other.json"),
        ('file("${path.module}/files/../../policy.json")', "policy.json", "other.json"),
        ('templatefile("../policies/${var.stage}.json", {})', "policies/eu/prod.json", "policies/README.md"),
        ('file("../policies/${lookup(var.names, "a")}.json")', "policies/a.json", "other.json"),
        ('fileset("${path.module}/../src", "**")', "src/deep/new.py", "other.json"),
        ('file("${dirname(abspath(path.module))}/policy.json")', "policy.json", ".git/index"),
        ('1 }\nmodule "a" { source = "../modules/a"', "modules/shared.txt", "modules/b/main.tf"),
        ('1 # to be continued...\n# see ../other.json\n b = file("../policy.json")', "policy.json", "other.json"),
    ],
)
def test_a_file_that_a_module_names_outside_its_folder_is_an_input(tmp_path, code, read, unread):
    def digests_after(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return digests_of(Checkout(tmp_path, tmp_path), "m", is_module=True) if name != "modules/a/main.tf" else None

    digests_after("modules/a/main.tf", 'locals { a = file("${path.module}/../shared.txt") }')
    absent = digests_after("m/main.tf", f"locals {{ a = {code} }}")
    first, second = digests_after(read, "1"), digests_after(read, "2")
    assert len({absent, first, second}) == 3
    assert digests_after(unread, "1") == second
