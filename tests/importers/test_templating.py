"""Go's templates, as far as the import fills them."""

import pytest

from reconciler.importers.templating import NotCarriedError, Templates, Unknown

VALUES = {"name": "Desk_1", "off": False, "ports": [{"n": 80}, {"n": 443}], "map": {"b": "é", "a": 1}}


def filled(text):
    return Templates(None, {}).text(text, VALUES | {"later": Unknown("each.folder.name")})


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ .name | normalize }}", "desk-1"),
        ('a  {{- .none | default "b" -}}\n c', "abc"),
        ("{{ if .off }}a{{ else if .name }}b{{ else }}c{{ end }}", "b"),
        ("{{ range $i, $p := .ports }}{{ $i }}:{{ .n }}{{ $.off }} {{ end }}", "0:80false 1:443false "),
        ("{{ range .none }}a{{ else }}b{{ end }}{{ with .map }}{{ .a }}{{ end }}", "b1"),
        ("{{ eq (index .ports 0).n 80 }}", "true"),
        ('{{ $x := dig "map" "c" "none" . }}{{ $x }}{{/* no */}}', "none"),
        ("{{ toJson .map }} {{ quote .map.b }}", '{"a":1,"b":"é"} "é"'),
        ('{{ dir "a" }} {{ base "a/b/" }}', ". b"),
        ("{{ `{{ kept }}` }}", "{{ kept }}"),
        ('{{ printf "%s-%d" .later 1 }}', "zq0qz-1"),
    ],
)
def test_it_gives_what_go_would(template, text):
    assert filled(template) == text


@pytest.mark.parametrize(
    "action",
    [".none", ".map", "upper .later", "if .later }}{{ end", '.later | default "a"', "if .name", "$x = 1", "now"],
)
def test_it_never_guesses(action):
    with pytest.raises(NotCarriedError):
        filled(f"{{{{ {action} }}}}")
