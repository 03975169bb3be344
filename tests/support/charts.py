"""Small charts written on the spot, and what it takes to render one."""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import orjson
import urllib3
import yaml

from reconciler.api.component import Component
from reconciler.masking import Masker
from reconciler.render.helm import prepare_chart
from reconciler.render.request import Request
from tests.support.manifests import config_map_template, write_files

FIXTURES = Path(__file__).parents[2] / "fixtures" / "charts"
PASSWORD = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: {{ randAlphaNum 20 | quote }}}\n"


def write_chart(folder, files=None, **metadata):
    """By default it renders one ConfigMap, named after the chart, that holds the chart's version."""
    chart = {"apiVersion": "v2", "name": folder.name, "version": "1.0.0", **metadata}
    defaults = {
        "Chart.yaml": yaml.safe_dump(chart),
        "templates/main.yaml": config_map_template(version=".Chart.Version"),
    }
    write_files(folder, defaults | (files or {}))
    return folder


def helm(*arguments, home):
    """The real helm, as a user would run it."""
    homes = [f"{name}={home}/{name}" for name in ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME")]
    done = subprocess.run(["env", *homes, "helm", *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def package(chart, destination):
    said = helm("package", chart, "--destination", destination, home=chart.parent / ".helm")
    return Path(said.split()[-1])


def chart_request(root, path="app", helm=None, **fields):
    component = Component.parse({"name": "shop", "path": path, "helm": helm or {}})
    defaults = {"namespace": "prod", "masker": Masker(), "cache_dir": root.parent / f"{root.name}-cache"}
    return Request(root=root, base=root, path=path, component=component, **{**defaults, **fields})


def objects(request):
    """The rendered objects, by `Kind/name`."""
    bodies = (manifest.body for manifest in prepare_chart(request).run().manifests)
    return {f"{body['kind']}/{body['metadata']['name']}": body for body in bodies}


def data_of(request, name="app"):
    return objects(request)[f"ConfigMap/{name}"]["data"]


@dataclass
class StatedCluster:
    """A target of any version and API list, which a real server cannot be on demand."""

    git_version: str = "v1.31.2-eks-7f9249a"
    served: list = field(default_factory=lambda: ["apps/v1", "apps/v1/Deployment", "v1", "v1/ConfigMap"])

    def version(self):
        return self.git_version

    def api_versions(self):
        return sorted(self.served)

    def read(self, path_and_query):
        raise AssertionError(f"unexpected read of {path_and_query}")


class ApiServer:
    """The real control plane as a chart's target, optionally with the rights of another user."""

    def __init__(self, plane, user=None):
        self.reads = []
        self._url = plane.url
        headers = {"Authorization": f"Bearer {plane.token}", **({"Impersonate-User": user} if user else {})}
        self._http = urllib3.PoolManager(ca_certs=str(plane.ca_file), headers=headers)

    def version(self):
        return self._get("/version")["gitVersion"]

    def api_versions(self):
        groups = self._get("/apis")["groups"]
        paths = {"v1": "/api/v1"} | {
            version["groupVersion"]: f"/apis/{version['groupVersion']}"
            for group in groups
            for version in group["versions"]
        }
        kinds = {
            f"{name}/{resource['kind']}"
            for name, path in paths.items()
            for resource in self._get(path).get("resources", ())
        }
        return sorted({*paths, *kinds})

    def read(self, path_and_query):
        self.reads.append(path_and_query)
        response = self._http.request("GET", self._url + path_and_query)
        return response.status, response.data

    def _get(self, path):
        response = self._http.request("GET", self._url + path)
        return orjson.loads(response.data) if response.status == 200 else {}
