"""A value in a step or an overlay arrives as it is, in the real shells and the real OpenTofu."""

import json
import subprocess

import pytest

from reconciler.api.objects import Manifest, Origin
from reconciler.controllers.operations.inputs import split_arguments
from reconciler.demo import tools
from reconciler.errors import InvalidInputError
from reconciler.render import hcl_text, placeholders, shell_text
from reconciler.render.interpolate import Scope

REFERENCE = "env.vars.V"
VALUES = ["a  b; touch ran", "$(touch ran) `touch ran` $1 * \\n \\", "' \" ) } #", "x\nEOF\ntouch ran\nx", "EOF", ""]
# In both columns, @ stands for the value.
EVERY_SHELL = [
    ("printf '<%s>' @", "<@>"),
    ("printf '<%s>' a@b 'c@d' \"e@f\"", "<a@b><c@d><e@f>"),
    ("printf %s \"it's @\" 'say \"@\"' \\'@", "it's @say \"@\"'@"),
    ('X=@; printf %s "$X@" $@ "$@"', "@@$@$@"),
    ("printf %s \"$(printf '<%s>' @ '@' \"@\")@\"", "<@><@><@>@"),
    ("printf %s \"`printf '<%s>' @ '@' \\\"@\\\"`@\"", "<@><@><@>@"),
    ("printf %s \"$( (printf '<'); case a in a) printf '%s>' @;; esac; printf '%s.' @)@\"", "<@>@.@"),
    ('printf "<%s>" "${U:-@}" "${U:-"@"}" ${U:-a\'@\'}', "<@><@><a@>"),
    ('X=@end; printf %s "${X#@}"', "end"),
    ("# it's @\nprintf %s a#@ $((1 << 2)) '@'", "a#@4@"),
    ("cat <<EOF\nit's \"@\" \\$ $(printf '<%s>' @) ${U:-@}\nEOF\nprintf %s @", 'it\'s "@" $ <@> @\n@'),
    ("cat <<'EOF' | cat\n$HOME `x` \\ \\@ $@\n@\nEOF\nprintf %s @", "$HOME `x` \\ \\@ $@\n@\n@"),
    ('cat <<-"A B"; cat <<\\C\n\t$a @\n\tA B\n$b\nC', "$a @\n$b\n"),
    ("printf %s \"$(cat <<'EOF'\n<$a @>\nEOF\n)\"", "<$a @>"),
]
BASH = [("printf %s $'\\'@\\t'", "'@\t"), ("cat <<< @", "@\n"), ('[[ @ == "@" ]] && printf same', "same")]


def written(text):
    return text.replace("@", f"{{{{ {REFERENCE} }}}}")


def output_of(shell, step, value, folder):
    code = shell_text.as_code(written(step), {REFERENCE: value})
    variables = {"PATH": "/usr/bin:/bin", shell_text.variable_for(REFERENCE): value}
    return subprocess.check_output([shell, "-c", code], cwd=folder, env=variables, text=True)


@pytest.mark.parametrize(
    ("shell", "step", "expected"),
    [(shell, *case) for shell in ("sh", "bash") for case in EVERY_SHELL] + [("bash", *case) for case in BASH],
)
def test_a_value_arrives_as_text_in_any_quoting(shell, step, expected, tmp_path):
    for value in VALUES:
        assert output_of(shell, step, value, tmp_path) == expected.replace("@", value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "step",
    ["echo $((@ + 1))", "((@)) && echo 3", "[[ @ -gt 1 ]] && echo 3", "X=123; echo ${X:@}", "A_@=3; echo ${A_@}"],
)
def test_a_number_or_a_name_is_all_that_the_shell_may_evaluate(step, tmp_path):
    assert output_of("bash", step, "2", tmp_path) == "3\n"
    with pytest.raises(InvalidInputError, match=REFERENCE):
        shell_text.as_code(written(step), {REFERENCE: "a[$(touch ran)]"})


@pytest.mark.parametrize("value", [*VALUES, "node-4"])
def test_an_operation_from_git_gets_its_values_as_text(value, tmp_path):
    shell = {"actionType": "shell", "action": written("printf '<%s>' @ '@'; cat <<EOF\n@\nEOF")}
    spec = {
        "actionType": "playbook",
        "action": "a.yml",
        "extraArgs": written("-e a=@ 'b=@' \"c=@\""),
        "preHook": [shell],
    }
    body = {
        "apiVersion": "reconciler.dev/v1alpha1",
        "kind": "ClusterOperation",
        "metadata": {"name": "a"},
        "spec": spec,
    }
    marked = Manifest(json.loads(placeholders.mark(json.dumps(body).encode())), Origin("a.yaml"))
    spec = placeholders.fill_manifest(marked, Scope({"env": {"vars": {"V": value}}})).body["spec"]
    assert split_arguments(spec["extraArgs"], "") == ["-e", f"a={value}", f"b={value}", f"c={value}"]
    printed = subprocess.check_output(["sh", "-c", spec["preHook"][0]["action"]], cwd=tmp_path, text=True)
    assert printed == f"<{value}><{value}>{value}\n"


def test_a_value_in_an_overlay_is_data(tmp_path):
    tools.put_on_path("runs")
    value = 'a "b" \\ ${upper("c")} %{ if true }\nEOT\n*/ d'
    values = {REFERENCE: value, "env.vars.LIST": json.dumps([1, value])}
    files = {
        "a.tf": '# "@\n/* @ */ locals {\n text = <<EOT\n"@"\nEOT\n all = ["<@>", @, "${lower("A")}@", local.text,'
        " local.json, {{ env.vars.LIST }}]\n}\n",
        "b.tf.json": '{"locals": {"json": "@"}}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(hcl_text.filled(name, written(text), values))
    shown = subprocess.check_output(["tofu", "console"], input="jsonencode(local.all)", cwd=tmp_path, text=True)
    found = json.loads(json.loads(shown).replace("$${", "${").replace("%%{", "%{"))
    assert found == [f"<{value}>", value, f"a{value}", f'"{value}"\n', value, [1, value]]
