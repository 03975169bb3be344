import json
import logging

import pytest
import structlog

from reconciler.api.status import RevisionStatus
from reconciler.cli import terminal
from reconciler.daemon import logs
from reconciler.errors import InvalidInputError
from reconciler.masking import Masker
from reconciler.report import environment as views
from tests.support.manifests import config_map, deployment

STEERING = "\x1b[2K\x9b\u202e"


def is_plain(text):
    return not set(text) & set("\x1b\x9b\u202e")


@pytest.mark.parametrize(
    "way_out",
    [
        terminal.say,
        terminal.note,
        terminal.stream,
        lambda text: terminal.complain(InvalidInputError("is wrong", place=text)),
        lambda text: terminal.show_markdown([text]),
        lambda text: terminal.show_json({"anything": [text]}),
    ],
)
def test_whatever_the_cli_prints_is_masked_and_printable(way_out, capsys, monkeypatch):
    monkeypatch.setattr(terminal, "masker", Masker(["dummy-hunter2"]))
    way_out(f"dummy-hunter2{STEERING}")
    said = "".join(capsys.readouterr())
    assert "***" in said
    assert is_plain(said)


def test_whatever_the_daemon_logs_is_masked_and_printable(capsys, monkeypatch):
    before = structlog.get_config()
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    try:
        logs.configure("json", "info")
        with structlog.contextvars.bound_contextvars(masker=Masker(["shop"]), environment="shop/prod"):
            structlog.get_logger().info("failed", anything=f"shop{STEERING}")
            logging.getLogger("library").error("got %s", "shop")
    finally:
        structlog.configure(**before)
        logging.captureWarnings(False)
    ours, theirs = map(json.loads, capsys.readouterr().err.splitlines())
    assert (ours["environment"], ours["anything"][:3], theirs["event"]) == ("shop/prod", "***", "got ***")
    assert is_plain(ours["anything"])


@pytest.mark.parametrize("table", [views.text_table, views.markdown_table])
def test_a_history_is_printable(table):
    rows = views.history_rows([RevisionStatus(number=1, time="now", subject=STEERING, changes=[STEERING])])
    assert is_plain(table(list("abcde"), rows))


def test_a_diff_masks_what_was_pasted_from_a_secret_that_the_workload_refers_to(project, kubectl):
    web = deployment("web")
    sources = [{"secretRef": {"name": "theirs"}}, {"secretRef": {"name": "absent"}}, {"configMapRef": {"name": "map"}}]
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = sources
    literals = ("--from-literal=A=dummy-one", "--from-literal=B=dummy-two", "--from-literal=DATABASE=web")
    kubectl("create", "secret", "generic", "theirs", *literals)
    project.deploy(web, config_map("map", key="value"))
    kubectl("set", "env", "deployment/web", "COPY=dummy-one", "SITE=web.example")
    kubectl("patch", "configmap/map", "-p", json.dumps({"data": {"key": f"dummy-two\nand {STEERING}"}}))
    for form in ("text", "markdown", "json"):
        said = project.diff("-o", form, code=1).text
        assert "dummy" not in said
        assert "web.example" in said
        assert is_plain(said)
