"""Seeded damage to good input. Each result is a value or an InvalidInputError. RECONCILER_FUZZ_ROUNDS runs longer."""

import os
import random
from collections import Counter

import orjson
import pytest

from reconciler.errors import InvalidInputError
from reconciler.plan import paths
from reconciler.render import placeholders, triage
from reconciler.render.interpolate import Scope, interpolate
from reconciler.render.manifests import manifests_in
from reconciler.render.templates.parameters import Namespace, ParameterValues
from reconciler.render.templates.substitution import filled
from reconciler.render.yaml_reader import read_documents
from tests.support.manifests import deployment_yaml
from tests.support.rendering import SECRET_TEXT

ROUNDS = int(os.environ.get("RECONCILER_FUZZ_ROUNDS", "2000"))
PIECES = [
    *"{}[]:,-?&*!|>'\"#%@`\\\t\n\r .0\x00\x85\u2028\ufeff\ufdd0\ufdd4\u00b2\u0663\U0001f600",
    *("{{", "}}", ": ", "- ", "\n---\n", "<<: ", "*a", "&a ", "!!int ", "!!binary ", "!!float ", "null", "1e999"),
    *("\\ud800", "\\U00110000", "!%ff ", "9" * 5000, "[0]", '["', "env.", "kind: List\n", "items: "),
]
SECRET = f"apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n  labels: &a {{b: c}}\nstringData:\n  k: {SECRET_TEXT}\n"
OBJECT = manifests_in(deployment_yaml().encode(), "")[0].body
FILES = [deployment_yaml(), SECRET, orjson.dumps({"kind": "List", "items": [OBJECT]}).decode()]
VALUES = {"env": {"name": "a: [b", "vars": {"N": 1, "a.b": [None, {"c": True}], "KEY": SECRET_TEXT}}}
REFERENCES = ["a: {{ env.name }}-{{env.vars.a.b[1].c}}\nb: !!int {{ env.vars.N }}\n'{{ env.vars.KEY }}': 1\n"]


def damaged(samples, most=3):
    chance = random.Random(7)
    for _ in range(ROUNDS):
        text = chance.choice(samples)
        for _ in range(chance.randint(1, most)):
            at = chance.randint(0, len(text))
            text = text[:at] + chance.choice(["", *chance.choices(PIECES, k=3)]) + text[at + chance.randint(0, 3) :]
        yield text


def read(text):
    return [manifest.body for manifest in manifests_in(text.encode(), "a.yaml")]


def substituted(text):
    """The damage falls on the references, or on the value that one of them parses."""
    references, _, value = text.partition("=")
    values = ParameterValues({"A": value, "KEY": SECRET_TEXT}, Namespace("team"))
    return filled({references: [references, "${{A}}"], "whole": "${{A}}"}, values)


@pytest.mark.parametrize(
    ("samples", "subject"),
    [
        (FILES, read),
        (REFERENCES, lambda text: interpolate({text: [text]}, Scope(VALUES), place="a.yaml")),
        (REFERENCES, lambda text: placeholders.fill_yaml(text, Scope(VALUES), "a.yaml")),
        (["${A}-$${A} ${{KEY}} ${namespace}=" + f"a: [1, {{b: {SECRET_TEXT}}}]\nc: 'd'"], substituted),
        (
            ["spec.template.spec.containers[app].image", 'spec["template"].spec.containers[0]'],
            lambda text: [paths.read(text, OBJECT) is paths.ABSENT, paths.spell(paths.resolve(text, OBJECT))],
        ),
    ],
    ids=["manifests", "references in fields", "references in files", "parameters", "field paths"],
)
def test_damaged_input_gives_json_or_a_clear_error(samples, subject):
    outcomes = Counter()
    for text in damaged(samples):
        try:
            orjson.dumps(subject(text))
            outcomes["read"] += 1
        except InvalidInputError as error:
            assert SECRET_TEXT not in str(error), text
            outcomes["refused"] += 1
        except Exception as bug:
            raise AssertionError(repr(text.replace("9" * 5000, "9..."))) from bug
    assert min(outcomes["read"], outcomes["refused"]) > ROUNDS // 50


def test_a_damaged_manifest_that_still_parses_is_never_taken_for_another_tools_file():
    for text in damaged(FILES[:2], most=1):
        try:
            documents = read_documents(text.encode(), "a.yaml")
        except InvalidInputError:
            continue
        assert any(
            triage.may_be_manifest(document.value) and not triage.is_tool_object(document.value)
            for document in documents
        ), text
