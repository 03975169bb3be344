"""Runs a kubeconfig's credential plugin. The client library would hide its failure and go on as nobody."""

import json
import math
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field

from reconciler.api import times
from reconciler.api.objects import Json, dig, maps_in
from reconciler.errors import ClusterError
from reconciler.masking import Masker
from reconciler.supervisor import ExitError, Supervisor, TimedOutError, TooMuchOutputError, supervised

_ANSWER_WITHIN = 60
_LONGEST_ANSWER = 16 << 20
# A server that refuses every token, or a clock that is off, must not start the plugin for each request.
_AT_MOST_EVERY = 2
_RENEW_AHEAD = 5


class PluginError(ClusterError):
    reason = "Unauthorized"


@dataclass(frozen=True)
class Credential:
    token: str = field(repr=False)
    certificate_and_key: str = field(repr=False)
    good_until: float
    """By `time.monotonic()`."""


class ExecPlugin:
    def __init__(self, settings: Json, cluster: Json) -> None:
        self._settings, self._cluster = settings, cluster
        self._variables = {
            str(variable.get("name")): str(variable.get("value")) for variable in maps_in(settings.get("env"))
        }
        self._lock = threading.Lock()
        self._latest: Credential | PluginError | None = None
        self._ran_at = self._refused_at = -math.inf

    def credential(self) -> Credential:
        with self._lock:
            latest, now = self._latest, time.monotonic()
            is_good = isinstance(latest, Credential) and now < latest.good_until
            if latest is None or not (is_good or now < self._ran_at + _AT_MOST_EVERY):
                try:
                    latest = self._run()
                except PluginError as error:
                    latest = error
                self._latest, self._ran_at = latest, time.monotonic()
        if isinstance(latest, PluginError):
            raise latest.with_traceback(None)
        return latest

    def renew(self, refused: Credential) -> bool:
        """Whether the next credential may be another."""
        with self._lock:
            if self._latest is refused and time.monotonic() > self._refused_at + _AT_MOST_EVERY:
                self._latest, self._refused_at = None, time.monotonic()
            return self._latest is not refused

    def _run(self) -> Credential:
        settings = self._settings
        asks = settings.get("interactiveMode") != "Never" and bool(sys.stdin and sys.stdin.isatty())
        try:
            # It stays in our session, since a plugin may ask for a code on /dev/tty whatever its input is.
            process = subprocess.Popen(
                [str(settings.get("command")), *map(str, settings.get("args") or ())],
                env=os.environ | self._variables | {"KUBERNETES_EXEC_INFO": self._request(asks)},
                stdin=None if asks else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if asks else subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            hint = " ".join(str(settings.get("installHint") or "").split())
            raise self._error(f"cannot be run: {getattr(error, 'strerror', error)}. {hint}".rstrip()) from None
        try:
            with supervised(
                process, Supervisor(math.inf if asks else _ANSWER_WITHIN), max_output=_LONGEST_ANSWER
            ) as output:
                answer = output.read()
        except TimedOutError:
            raise self._error(f"did not answer within {_ANSWER_WITHIN} s") from None
        except TooMuchOutputError:
            raise self._error(f"printed more than {_LONGEST_ANSWER >> 20} MiB") from None
        except ExitError as failure:
            complaint = Masker(self._variables.values()).text(failure.stderr.strip()).rpartition("\n")[2]
            raise self._error(str(failure) + (f": {complaint[:200]}" if complaint else "")) from None
        return self._read(answer.decode(errors="replace"))

    def _request(self, interactive: bool) -> str:
        spec: Json = {"interactive": interactive}
        if self._settings.get("provideClusterInfo"):
            extensions = {
                extension.get("name"): extension.get("extension")
                for extension in maps_in(self._cluster.get("extensions"))
            }
            spec["cluster"] = self._cluster | {"config": extensions.get("client.authentication.k8s.io/exec")}
        request = {"apiVersion": self._settings.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        return json.dumps(request, default=str)

    def _read(self, answer: str) -> Credential:
        try:
            status = dig(json.loads(answer), "status")
        except ValueError:
            status = None
        token, certificate, key, expiry = (
            str(dig(status, name) or "").strip()
            for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
        )
        if not (token or (certificate and key)) or not (token.isascii() and token.isprintable()):
            raise self._error("printed no ExecCredential with a token, or with a certificate and its key")
        ends = times.parse_stamp(expiry) if expiry else None
        lasts = (ends - times.now()).total_seconds() - _RENEW_AHEAD if ends else math.inf
        return Credential(token, f"{certificate}\n{key}" if certificate and key else "", time.monotonic() + lasts)

    def _error(self, what: str) -> PluginError:
        return PluginError(f"the kubeconfig's credential plugin {self._settings.get('command')} {what}")
