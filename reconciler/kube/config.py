"""Finds the cluster and the credentials as kubectl does."""

import json
import os
import tempfile
import threading
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

from reconciler.errors import ClusterError, InvalidInputError, did_you_mean
from reconciler.hosts import route
from reconciler.hosts.tls import lenient
from reconciler.kube.exec_plugin import Credential, ExecPlugin

_POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_FIELDS = ("tokenFile", "certificate-authority", "client-certificate", "client-key")
_CONNECTIONS = 64


@dataclass(frozen=True)
class Connection:
    host: str
    namespace: str
    pool: Any = field(repr=False)
    _configuration: Any = field(repr=False)
    _user: dict[str, Any] = field(default_factory=dict, repr=False)
    _described: dict[str, Any] = field(default_factory=dict, repr=False)
    """The cluster's entry in a kubeconfig."""
    _refreshing: threading.Lock = field(default_factory=threading.Lock, repr=False)
    context: str = ""
    """Its name in the user's kubeconfig."""
    plugin: ExecPlugin | None = field(default=None, repr=False)

    def credentials(self) -> dict[str, str]:
        """Asked for on every attempt, so that a token that expires is renewed."""
        if self.plugin:
            token = (token := self.plugin.credential().token) and f"Bearer {token}"
        elif token_file := self._user.get("tokenFile"):  # The library reads it only once.
            try:
                token = f"Bearer {Path(token_file).read_text('utf-8-sig').strip()}"
            except OSError as error:
                raise ClusterError(f"cannot read the token in {token_file}: {error.strerror}") from None
        elif self._user.get("auth-provider"):
            with self._refreshing:
                token = self._configuration.get_api_key_with_prefix("BearerToken")
        else:  # It cannot change, and the library's refresh would go through all environment variables.
            token = self._configuration.api_key.get("BearerToken")
        token = (token or "").replace("\ufeff", "").strip()
        if not (token.isascii() and token.isprintable()):  # The HTTP library's error would quote it.
            raise InvalidInputError("the kubeconfig's token holds a line break or a character that no token has")
        return {"Authorization": token} if token else {}

    def renew(self, refused: Credential) -> bool:
        """Whether a request that got a 401 is worth repeating."""
        if refused.certificate_and_key:  # An open connection goes on with the certificate that it began with.
            self.pool.clear()
            vars(self).pop("_direct", None)
        return self.plugin is not None and self.plugin.renew(refused)

    @cached_property
    def impersonation(self) -> list[tuple[str, str]]:
        """The headers for the kubeconfig's `as` and what goes with it. A name may come more than once."""
        user = self._user
        headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
        headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
        for key, values in (user.get("as-user-extra") or {}).items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        return [(name, str(value)) for name, value in headers if value]

    def request(self, method: str, path: str, **options: Any) -> Any:
        """As urllib3's `urlopen`."""
        if self.pool.proxy:
            return self.pool.urlopen(method, self.host + path, **options)
        direct, prefix = self._direct
        return direct.urlopen(method, prefix + path, assert_same_host=False, **options)

    @cached_property
    def _direct(self) -> tuple[Any, str]:
        """Finding the host's connections anew would be a fifth of each request's work."""
        return self.pool.connection_from_url(self.host), urlsplit(self.host).path

    def kubeconfig(self) -> bytes:
        """For a local process that is to act as the same user in the same cluster, from any folder."""
        context = {"cluster": "home", "user": "home", "namespace": self.namespace}
        parts = {"cluster": self._described, "user": self._user, "context": context}
        config = {f"{part}s": [{"name": "home", part: fields}] for part, fields in parts.items()}
        return json.dumps(
            {"apiVersion": "v1", "kind": "Config", "current-context": "home"} | config, default=str
        ).encode()


def connect_with(config: dict[str, Any], place: str) -> Connection:
    """From a kubeconfig that is no file, and has been checked."""
    from kubernetes.config import kube_config

    configuration = _new_configuration()
    try:
        user = config["users"][0]["user"]
        users = [config["users"][0] | {"user": {name: value for name, value in user.items() if name != "exec"}}]
        kube_config.KubeConfigLoader(config | {"users": users}).load_and_set(configuration)
        return _connection(configuration, "default", user, config["clusters"][0]["cluster"])
    except Exception as error:  # Its words could quote a credential.
        raise InvalidInputError(f"not a usable kubeconfig ({type(error).__name__})", place=place) from None


def connect(kubeconfig: str | None = None, context: str | None = None) -> Connection:
    # The client takes half a second to import, which commands that need no cluster should not pay.
    from kubernetes import config

    listed = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [str(path) for name in listed.split(os.pathsep) if name and (path := Path(name).expanduser()).exists()]
    in_pod = not files and not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    if not files and not in_pod:
        raise InvalidInputError(f"there is no kubeconfig at {listed}. Set KUBECONFIG or pass --kubeconfig.")
    configuration = _new_configuration()
    try:
        if in_pod:
            config.load_incluster_config(configuration)
            namespace, user = (_POD_ACCOUNT / "namespace").read_text().strip(), {"tokenFile": _POD_ACCOUNT / "token"}
            cluster = {"server": configuration.host, "certificate-authority": _POD_ACCOUNT / "ca.crt"}
        else:
            context, namespace, user, cluster = _load_files(files, context, configuration)
    except InvalidInputError:
        raise
    except config.ConfigException as error:
        raise InvalidInputError(str(error), place=listed) from None
    except Exception as error:  # The library lets anything through, and a YAML error would quote a credential.
        raise InvalidInputError(f"not a readable kubeconfig ({type(error).__name__})", place=listed) from None
    return replace(_connection(configuration, namespace, user, cluster), context=context or "")


def _new_configuration() -> Any:
    from kubernetes import client

    configuration = client.Configuration()
    configuration.connection_pool_maxsize = _CONNECTIONS
    configuration.keep_alive = True
    return configuration


def _connection(configuration: Any, namespace: str, user: dict[str, Any], cluster: dict[str, Any]) -> Connection:
    from kubernetes.client import rest

    is_static = any(user.get(name) for name in ("token", "tokenFile", "client-key", "client-key-data"))
    plugin = ExecPlugin(user["exec"], cluster) if user.get("exec") and not is_static else None
    # NO_PROXY exempts from the proxy of the variables, and not from one that the kubeconfig names.
    exempt = "" if cluster.get("proxy-url") else configuration.no_proxy or ""
    is_direct = not configuration.proxy or rest.should_bypass_proxies(configuration.host, exempt)
    proxy = None if is_direct else route.parse_proxy(configuration.proxy)
    if proxy and proxy.scheme not in route.PROXY_PORTS:
        raise InvalidInputError(f"a proxy of the type {proxy.scheme} is not supported. Use http, https or socks5.")
    socks = proxy if proxy and route.is_socks(proxy) else None
    configuration.proxy, configuration.no_proxy = None, ""
    if proxy and not socks:
        configuration.proxy = f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}"
        configuration.proxy_headers = route.login_headers(proxy)
    pool = rest.RESTClientObject(configuration).pool_manager
    pool.pool_classes_by_scheme = {
        scheme: _as_kubectl(usual, plugin, socks) for scheme, usual in pool.pool_classes_by_scheme.items()
    }
    return Connection(configuration.host, namespace, pool, configuration, user, cluster, plugin=plugin)


def _as_kubectl(pool_class: Any, plugin: ExecPlugin | None, socks: SplitResult | None) -> type:
    from urllib3.util import create_urllib3_context, resolve_cert_reqs

    def connect(self: Any) -> None:
        """A TLS context for each connection: urllib3 loads the files into it each time, so threads cannot share one."""
        self.ssl_context = lenient(create_urllib3_context(cert_reqs=resolve_cert_reqs(self.cert_reqs)))
        if not (self.ca_certs or self.ca_cert_data):
            self.ssl_context.load_default_certs()
        if plugin and (chain := plugin.credential().certificate_and_key):
            with tempfile.NamedTemporaryFile("w") as file:
                print(chain, file=file, flush=True)
                self.ssl_context.load_cert_chain(file.name)
        usual.connect(self)

    usual = pool_class.ConnectionCls
    methods: dict[str, Any] = {"connect": connect} if pool_class.scheme == "https" else {}
    if socks:
        methods["_new_conn"] = lambda self: route.tunnel(socks, self.host, self.port)
    return type(pool_class.__name__, (pool_class,), {"ConnectionCls": type(usual.__name__, (usual,), methods)})


def _load_files(
    files: list[str], context: str | None, configuration: Any
) -> tuple[str, str, dict[str, Any], dict[str, Any]]:
    from kubernetes.config import kube_config

    merger = kube_config.KubeConfigMerger(os.pathsep.join(files))
    # The library lets the last file choose the context; kubectl lets the first.
    name = context or next(
        filter(None, (config_file.get("current-context") for config_file in merger.config_files.values())), None
    )
    contexts = {entry["name"]: entry.value["context"] for entry in merger.config.value["contexts"]}
    if name not in contexts:
        cause = f"has no context {name}.{did_you_mean(name, contexts)}" if name else "sets no context. Pass --context."
        raise InvalidInputError(f"the kubeconfig {cause}")

    def entry_of(part: str) -> dict[str, Any]:
        entry = next(
            (entry for entry in merger.config.value[f"{part}s"] if entry["name"] == contexts[name].get(part)), None
        )
        fields = dict(entry.value.get(part) or {}) if entry else {}
        folder = Path(entry.path if entry else "").absolute().parent
        if entry and fields.get("exec"):
            del entry.value[part]["exec"]  # Or the library would run it.
            command = fields["exec"]["command"]
            fields["exec"] = fields["exec"] | {"command": str(folder / command) if "/" in command else command}
        return fields | {field: folder / fields[field] for field in _FILE_FIELDS if fields.get(field)}

    user, cluster = entry_of("user"), entry_of("cluster")
    kube_config.KubeConfigLoader(merger.config, name, config_base_path=None).load_and_set(configuration)
    return str(name), contexts[name].get("namespace") or "default", user, cluster
