"""A real Prometheus and a real Alertmanager, each on a loopback port."""

import json
import shutil
import urllib.error
import urllib.parse
import urllib.request

import yaml

from reconciler.demo.child import Child, free_port
from tests.support.waiting import eventually


class _Server:
    """A context manager. After `stop`, `start` brings it back on the same port."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        config = self._folder / "config.yaml"
        config.write_text(yaml.safe_dump(self._config()))
        command = [*self._command(), f"--config.file={config}", f"--web.listen-address={self.address}"]
        self._child = Child(command, log=self._folder / "log")
        try:
            eventually(self._is_ready)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self._child.kill()

    def _is_ready(self):
        if not self._child.running:
            raise RuntimeError(f"{self._child.name} has ended:\n{self._child.output()}")
        try:
            with urllib.request.urlopen(f"{self.url}/-/ready", timeout=10):
                return True
        except OSError:
            return False

    def _get(self, path, parameters=()):
        try:
            with urllib.request.urlopen(f"{self.url}{path}?{urllib.parse.urlencode(parameters)}", timeout=60) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as error:
            with error:
                raise RuntimeError(f"{path} {parameters}: {error.read().decode()}") from None


class Alertmanager(_Server):
    """It keeps what it is sent, and tells nobody."""

    def alerts(self, **labels):
        """Those that fire and have these labels. A resolved alert leaves the list."""
        return [alert for alert in self._get("/api/v2/alerts") if labels.items() <= alert["labels"].items()]

    def _config(self):
        return {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}

    def _command(self):
        program = shutil.which("alertmanager") or "prometheus-alertmanager"  # The second is Debian's name.
        return [program, f"--storage.path={self._folder / 'data'}", "--cluster.listen-address="]


class Prometheus(_Server):
    """Scrapes `targets`, which are HOST:PORT, and evaluates `rule_files`, both twice a second."""

    def __init__(self, folder, targets, *, rule_files=(), alertmanager=None, labels=None):
        super().__init__(folder)
        self._targets = {"targets": list(targets), "labels": labels or {}}
        self._rule_files = [str(file) for file in rule_files]
        self._alertmanagers = [{"static_configs": [{"targets": [alertmanager.address]}]}] if alertmanager else []

    def api(self, path, parameters=()):
        return self._get(f"/api/v1/{path}", parameters)["data"]

    def query(self, expression):
        """The labels and the value of each series, now."""
        return [
            (sample["metric"], float(sample["value"][1]))
            for sample in self.api("query", {"query": expression})["result"]
        ]

    def _config(self):
        return {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "scrape_configs": [{"job_name": "reconciler", "static_configs": [self._targets]}],
            "rule_files": self._rule_files,
            "alerting": {"alertmanagers": self._alertmanagers},
        }

    def _command(self):
        return ["prometheus", f"--storage.tsdb.path={self._folder / 'data'}", "--rules.alert.resend-delay=1s"]
