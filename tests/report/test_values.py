import time
from dataclasses import replace

import pytest

from reconciler.api.objects import Origin
from reconciler.masking import Guesser, Masker, sounds_secret
from reconciler.plan.model import Declared, FieldChange, Verdict
from reconciler.plan.paths import ABSENT, ItemKey
from reconciler.report.resources import Descriptions, describe

SECRET_NAMES = """DB_PASSWORD PGPASSWORD MYSQL_PWD db.pass adminPassword2 GITHUB_TOKEN TOKEN_GITHUB apiKey APIKEY
    AWS_SECRET_ACCESS_KEY SECRET_KEY_BASE client-secret tls.key REDIS_AUTH Authorization PROXY_PASSWORD VAULT_SECRET_ID
    example.com/api-token --requirepass credentials.json STRIPE_KEY"""
OTHER_NAMES = """key topologyKey CACHE_KEY PUBLIC_KEY KEYCLOAK_URL secretName existingSecret PASSWORD_FILE TOKEN_TTL
    PASSWORD_MIN_LENGTH MAX_TOKENS TOKENIZER AUTHOR AUTH_SERVICE AWS_ACCESS_KEY_ID proxy_pass checksum/secret
    secrets.example.com/owner nginx.ingress.kubernetes.io/auth-secret imagePullSecrets BYPASS"""


def described(*changes, note="", **body):
    body |= {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}
    verdict = Verdict(Declared.of(body, "main", Origin("a.yaml")), "modified", fields=changes, note=note)
    return describe(verdict, Masker())


def env(name):
    return "env", ItemKey(("name",), (name,))


def test_drift_is_described_anew_only_if_it_or_the_known_secrets_have_changed():
    declared = Declared.of({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}, "main", Origin("a.yaml"))
    drift, masker = Verdict(declared, "modified", fields=(FieldChange(("note",), "a", "walnut"),)), Masker()
    descriptions = Descriptions(masker)
    (first,) = descriptions.of([drift])
    assert descriptions.of([replace(drift, resource_version="2")])[0] is first
    masker.learn("walnut")
    assert descriptions.of([drift])[0].fields[0].live == "***"
    assert descriptions.of([replace(drift, note="the heal failed")])[0].note == "the heal failed"


def test_a_name_sounds_secret_by_its_words():
    assert [name for name in SECRET_NAMES.split() if Guesser().text(f"{name}=x") != f"{name}=***"] == []
    assert [name for name in OTHER_NAMES.split() if sounds_secret(name)] == []


@pytest.mark.parametrize(
    "shown",
    [
        "db:\n  password: ***\n  host: db",
        "password = '***'\nuser = ada",
        'export API_TOKEN="***"',
        "password: |\n  ***\n  ***\nnext: 1",
        "- name: DB_PASSWORD\n  value: ***\n- name: A\n  value: b",
        '[{"name":"TOKEN","value":"***"},{"name":"A","value":"b"}]',
        '{"user": "ada", "password": "***", "port": 1}',
        "db: {user: ada, password: ***, port: 1}",
        "port 6379\nrequirepass ***\n",
        "proxy_set_header X-Api-Key ***",
        r'{"a.yaml": "user: ada\npassword: ***\nport: 1", "b.json": "{\"token\": \"***\"}"}',
        "CREATE USER ada WITH PASSWORD '***';",
        "machine git.example login ada password ***",
        "<user>ada</user><password>***</password>",
        "define('DB_PASSWORD', '***');",
        "Server=db;Password=***;Pooling=true",
        "https://api.example/v1?user=ada&token=***&page=2",
        "host=db password=*** sslmode=require",
        "serve --token *** --port 80",
        "java -Ddb.password=*** -jar app.jar",
        "mysql -u root -p*** shop",
        "curl -u ada:*** -H 'X-Api-Key: ***' https://api.example",
        "ada:***@tcp(db:3306)/shop",
        "-----BEGIN PRIVATE KEY-----\n***\n-----END PRIVATE KEY-----\nnext: 1",
        "https://hooks.slack.com/services/***",
    ],
)
def test_only_the_secret_in_a_text_is_masked(shown):
    assert Guesser().text(shown.replace("***", "dummy2Hunter")) == shown


@pytest.mark.parametrize("text", ["api_keys:\n  - one\n  - two\nport: 80", '{"api_keys": ["one", "two"], "port": 80}'])
def test_a_list_under_a_secret_name_is_masked(text):
    assert [word in Guesser().text(text) for word in ("one", "two", "80")] == [False, False, True]


@pytest.mark.parametrize(
    "text",
    [
        "password: ${DB_PASSWORD}\ntoken: ''\nauth: none\nuse_token: true\nsecret: /run/secrets/db",
        "credentials:\n  user: ada\nauth: {\n  mode: x\n}",
        "location / {\n  proxy_pass http://web;\n  auth_basic off;\n}",
        "# Ask for a token first.\nBasic information is below",
        "serve --no-auth --port 80 --password-file pw.txt",
        "mysql -u root -p -h db",
    ],
)
def test_harmless_text_stays_readable(text):
    assert Guesser().text(text) == text


@pytest.mark.parametrize(
    "shown",
    [
        ["--password", "***", "--port", "80", "--api-key=***", "--no-auth", "-v"],
        ["mysql", "-u", "root", "-p***"],
        ["redis-cli", "-a", "***", "ping"],
        ["sh", "-c", "env PGPASSWORD=*** psql"],
    ],
)
def test_a_flag_names_the_argument_after_it(shown):
    live = [word.replace("***", "dummy2") for word in shown]
    assert described(FieldChange(("args",), ABSENT, live)).fields[0].live == shown


@pytest.mark.parametrize(
    ("path", "live", "shown"),
    [
        (env("DB_PASSWORD"), {"name": "DB_PASSWORD", "value": "x"}, {"name": "DB_PASSWORD", "value": "***"}),
        ((*env("DB_PASSWORD"), "value"), "x", "***"),
        ((*env("DB_PASSWORD"), "valueFrom", "secretKeyRef", "name"), "db", "db"),
        ((*env("PAY"), "value"), "x", "***"),
        ((*env("LEVEL"), "value"), "debug", "debug"),
        (("headers", 0, "value"), "x", "***"),
        (("data", "pin"), 1234, "***"),
        (("metadata", "annotations", "example.com/token"), "x", "***"),
        (("automountServiceAccountToken",), True, True),
    ],
)
def test_a_field_is_masked_by_what_it_is_called(path, live, shown):
    body = {"env": [{"name": "PAY", "valueFrom": {"secretKeyRef": {"name": "a"}}}], "headers": [{"name": "X-Api-Key"}]}
    assert described(FieldChange(path, ABSENT, live), **body).fields[0].live == shown


def test_a_line_whose_only_change_is_masked_shows_as_changed():
    field = described(FieldChange(("data", "app.ini"), "a=1\npassword=old", "a=1\npassword=new")).fields[0]
    assert field.diff.split("\n")[1:] == [" a=1", "-password=***", "+password=***"]


def test_a_password_is_masked_in_the_objects_other_fields_and_its_note():
    changes = [FieldChange(("data", name), ABSENT, "dummy-hunter2") for name in ("copy", "password")]
    assert "hunter2" not in str(described(*changes, note='Invalid value: "dummy-hunter2"'))


@pytest.mark.parametrize(
    "unit", ["a", "password=", " ", '"', "://", "token: |\n", "-", "eyJ", "mysql ", "\n", "%25", "a.", "a:"]
)
def test_no_text_takes_long_to_mask(unit):
    began = time.process_time()
    Guesser().text(Masker(["dummy-hunter2"]).text(unit * (50_000 // len(unit))))
    assert time.process_time() - began < 1.5
