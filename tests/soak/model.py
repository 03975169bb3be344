"""What the repository says, and all that it has ever said."""

import base64
import json
from dataclasses import dataclass, field

from tests.support.project import config_map, manifest

SECRET_MARK = "s0ak-s3cr3t-"


@dataclass
class App:
    """One environment. Names and values are never used twice, so each tells which commit it came from."""

    name: str
    is_manual: bool
    values: dict[tuple[str, str], str] = field(default_factory=dict)
    """By kind and name."""
    retired: set[tuple[str, str]] = field(default_factory=set)
    said_at: dict[str, tuple[set[str], set[tuple[str, str]]]] = field(default_factory=dict)
    """For each commit, its values and what had been retired by then."""
    approved_values: set[str] = field(default_factory=set)
    approved_retirements: set[tuple[str, str]] = field(default_factory=set)

    def approve(self, revision):
        values, retired = self.said_at[revision]
        self.approved_values |= values
        self.approved_retirements |= retired


class Model:
    def __init__(self, repo, random, environments):
        self.repo, self._random, self._serial = repo, random, 0
        self.apps = [App(f"app-{number}", is_manual=number % 5 == 4) for number in range(environments)]
        self.by_hand = App("by-cli", is_manual=False)
        self.revision = None
        for app in (*self.apps, self.by_hand):
            for kind in ("Secret", "ConfigMap", "ConfigMap", "ConfigMap"):
                self._add(app, kind)
        self.commit()

    def owner_of(self, name):
        return next((app for app in (*self.apps, self.by_hand) if name.startswith(f"{app.name}--")), None)

    def change(self, app):
        """A new value, a new object and one that leaves, so that a fault meets an apply and a prune."""
        kind, name = self._random.choice(sorted(app.values))
        self._set(app, kind, name)
        leaving = self._random.choice(sorted(app.values))
        self._add(app, leaving[0])
        app.retired.add(leaving)
        del app.values[leaving]
        (self.repo.path / app.name / f"{leaving[1]}.json").unlink()

    def commit(self, *, amend=False):
        if amend:
            self.repo.git("reset", "--soft", "HEAD~1")
        self.revision = self.repo.commit()
        for app in self.apps:
            app.said_at[self.revision] = set(app.values.values()), set(app.retired)

    def _add(self, app, kind):
        self._serial += 1
        self._set(app, kind, f"{app.name}--{self._serial}")

    def _set(self, app, kind, name):
        self._serial += 1
        value = app.values[kind, name] = f"{SECRET_MARK if kind == 'Secret' else 'git-'}{self._serial}"
        body = (
            manifest("v1", kind, name, stringData={"key": value}) if kind == "Secret" else config_map(name, key=value)
        )
        (self.repo.path / app.name).mkdir(exist_ok=True)
        (self.repo.path / app.name / f"{name}.json").write_text(json.dumps(body))


def value_of(live):
    value = (live.get("data") or {}).get("key", "")
    return base64.b64decode(value).decode() if live["kind"] == "Secret" else value
