"""A small repository written on the spot, and what it takes to render a path of it."""

import pytest

from reconciler.api.component import Component
from reconciler.errors import ReconcilerError
from reconciler.masking import Masker
from reconciler.render.interpolate import Scope
from reconciler.render.prepare import prepare
from reconciler.render.request import Request
from tests.support.manifests import write_files

SECRET_TEXT = "hunter2-do-not-print"


def variables(**values):
    return Scope({"env": {"name": "prod", "vars": values}})


class Tree:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def write(self, files):
        write_files(self.root, files)
        return self

    def request(self, path="app", *, scope=None, age_keys=(), **fields):
        component = Component.parse({"name": "shop", "path": path, **fields})
        cache = self.root.parent / "cache"
        return Request(self.root, self.root, path, component, "prod", Masker(), cache, scope, age_keys=age_keys)

    def digest(self, path="app", **settings):
        return prepare(self.request(path, **settings)).digest

    def render(self, path="app", **settings):
        return prepare(self.request(path, **settings)).run()

    def objects(self, path="app", **settings):
        return {found.body["metadata"]["name"]: found.body for found in self.render(path, **settings).manifests}

    def origins(self, path="app", **settings):
        return {found.body["metadata"]["name"]: str(found.origin) for found in self.render(path, **settings).manifests}

    def error(self, path="app", **settings):
        """The message, which may show neither a secret nor where the files lie."""
        with pytest.raises(ReconcilerError) as raised:
            self.render(path, **settings)
        message = str(raised.value)
        for private in (SECRET_TEXT, str(self.root), "reconciler-kustomize", "kustomization-", "input-"):
            assert private not in message
        return message
