"""Watches the cluster past the proxy, and notes each thing that must never happen."""

import base64

from reconciler.kube.cluster import CONFIG_MAPS, SECRETS
from reconciler.kube.watch import Feed, Watch
from tests.soak.model import SECRET_MARK, value_of

# The mark is a whole number of base64 groups, so an encoded secret starts the same way every time.
_SPELLINGS = (SECRET_MARK, base64.b64encode(SECRET_MARK.encode()).decode())


class ViolationError(Exception):
    """No AssertionError, which a wait would take for "not yet"."""


class Witness:
    def __init__(self, cluster, namespace, model):
        self._model, self._violations = model, []
        self.live, self.deleted_by_hand = {}, set()
        self._watches = [Watch(cluster, Feed(one, namespace), _Kind(self, one.kind)) for one in (CONFIG_MAPS, SECRETS)]

    def stop(self):
        for watch in self._watches:
            watch.stop()

    def check(self):
        if self._violations:
            raise ViolationError("; ".join(dict.fromkeys(self._violations)))

    def read(self, source, text):
        if any(spelling in text for spelling in _SPELLINGS):
            self._violations.append(f"a secret value appears in {source}")
        if "unexpected failure" in text or "Traceback" in text:
            self._violations.append(f"{source} reports a bug: {text[text.find('Traceback') :][:3000]}")

    def saw(self, key, live):
        app, before = self._model.owner_of(key[1]), self.live.get(key)
        if app is None and not key[1].startswith("foreign-"):
            return
        if before and (live is None or live["metadata"]["uid"] != before["metadata"]["uid"]):
            self._note_deletion(key, app, before["metadata"]["uid"])
        if live is None:
            self.live.pop(key, None)
            return
        self.live[key], value = live, value_of(live)
        if app is None and before and value != value_of(before):
            self._violations.append(f"the foreign {key} was changed")
        if app and app.is_manual and "by-hand" not in value and value not in app.approved_values:
            self._violations.append(f"an unapproved change to {key} was applied")

    def _note_deletion(self, key, app, uid):
        if uid in self.deleted_by_hand:
            return
        if app is None:
            self._violations.append(f"the foreign {key} was deleted")
        elif key not in app.retired:
            self._violations.append(f"the declared {key} was deleted")
        elif app.is_manual and key not in app.approved_retirements:
            self._violations.append(f"{key} was deleted without approval")


class _Kind:
    def __init__(self, witness, kind):
        self._witness, self._kind = witness, kind

    def changed(self, key, live):
        self._witness.saw((key.kind, key.name), live)

    def listed(self, present):
        names = {key.name for key in present}
        for kind, name in list(self._witness.live):
            if kind == self._kind and name not in names:
                self._witness.saw((kind, name), None)

    def broke(self, _error):
        pass
