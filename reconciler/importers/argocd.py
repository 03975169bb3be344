"""Argo CD's Application."""

import re

from reconciler.api.objects import Json
from reconciler.importers import charts, overrides
from reconciler.importers.conversion import Conversion, Importer, is_kind
from reconciler.importers.fields import Field
from reconciler.importers.naming import dns_label, unused
from reconciler.importers.repositories import address, git_address, inner_path
from reconciler.importers.shaping import present
from reconciler.render.yaml_writer import dump

_HERE = ("https://kubernetes.default.svc", "in-cluster")
_ALWAYS_SO = {"ServerSideApply=true", "PruneLast=true", "ApplyOutOfSyncOnly=true", "RespectIgnoreDifferences=true"}
_ALWAYS_SO |= {"Validate=true", "SkipDryRunOnMissingResource=true", "CreateNamespace=false"}
_IMAGE = re.compile(r"(?:(?P<old>[^=]+)=)?(?P<new>[^=@]+?)(?P<version>(:[^:/@]+)?(@.+)?)")
_JQ_STEP = re.compile(r'\.([A-Za-z_]\w*)|\.?\["([^"\\]+)"\]|\."([^"\\]+)"|\[[0-9]*\]\??')


def _convert(document: Field, conversion: Conversion) -> None:
    if document.value["kind"] == "ApplicationSet":
        return document.leave(
            "an ApplicationSet is not imported. Use: kubectl get applications -A -o yaml | reconciler import -"
        )
    given = conversion.metadata(document)
    metadata = conversion.environment_metadata(given, document["metadata"]["name"])
    spec, policy = document["spec"], document["spec"]["syncPolicy"]
    sources = spec["sources"].items() or [spec["source"]]
    refs = {one["ref"].text(): one for one in sources if one["ref"].text()}
    deployed = [one for one in sources if one["path"] or one["chart"] or not one["ref"]]
    components: list[Json] = []
    for source in deployed:
        wanted = source["name"].text() or source["chart"].text() or source["path"].text().rpartition("/")[2]
        # A chart's release is named after its component, as Argo CD names it after the Application.
        name = unused(dns_label(wanted if len(deployed) > 1 else given["name"]), [one["name"] for one in components])
        components.append({"name": name} | _component(source, refs, given["name"]))
        if name != given["name"] and not any(source[key] for key in ("helm", "chart", "kustomize", "directory")):
            source["path"].note(f"if this is a chart, set helm.releaseName: {given['name']} and helm.crds: apply.")
    if not components:
        raise spec["sources"].error("none has a path or a chart")
    automated = policy["automated"]
    is_automatic = bool(automated) and automated["enabled"].flag() is not False
    mode = "heal" if automated["selfHeal"].flag() and is_automatic else "alert"
    document.note(
        "imported in observe mode, which applies nothing. To take over, delete the Application without cascading, "
        f"then set adoptFrom: [argocd] and drift.mode: {mode}."
    )
    fields = present(
        source=components[0].pop("source", None) if len(components) == 1 else None,
        target=_target(spec["destination"], policy["syncOptions"]),
        autoApprove=is_automatic,
        prune=bool(automated["prune"].flag()) or not is_automatic,
        drift=present(mode="observe", ignore=[r for one in spec["ignoreDifferences"].items() for r in _ignored(one)]),
        components=components,
    )
    return conversion.add_environment(metadata, fields, document)


def _component(source: Field, refs: dict[str, Field], application: str) -> Json:
    helm = source["helm"]
    if source["chart"].text():
        repo = address(source["repoURL"])
        chart = present(
            repo=repo if "://" in repo else f"oci://{repo}",
            chart=source["chart"].text(),
            version=source["targetRevision"].text(),
        )
        home, files = _files_from_ref(helm["valueFiles"], refs)
        return home | {"helm": chart | _helm(helm, application) | present(valuesFiles=files)}
    fields: Json = {"source": _git(source), "path": inner_path(source["path"].text())}
    if helm:
        own = [one for one in helm["valueFiles"].items() if not re.match(r"\$|\w+://", str(one.value))]
        up = "../" * len([part for part in fields["path"].split("/") if part != "."])
        files = [f"{up}{one.text()[1:]}" if one.text().startswith("/") else one.text() for one in own]
        return fields | {"helm": _helm(helm, application) | present(valuesFiles=files)}
    if source["kustomize"]:
        return fields | _kustomize(source["kustomize"])
    if not (source["plugin"] or source["directory"]["jsonnet"]):
        # Argo CD runs them unasked, so the Application does not tell.
        source["path"].note("if it holds .jsonnet files, they are not run. Commit what they render.")
    if not source["directory"]["recurse"].flag():
        source["path"].note("if this is a plain folder, its subfolders now count too. List them in .reconcilerignore.")
    return fields


def _git(source: Field) -> Json:
    return present(repo=git_address(source["repoURL"]), ref=source["targetRevision"].text())


def _helm(helm: Field, application: str) -> Json:
    if helm["valuesObject"]:
        helm["values"].leave("left out, as Argo CD leaves it out beside valuesObject. Nothing is needed.")
    for one in (one for name in ("parameters", "valueFiles") for one in helm[name].below()):
        if isinstance(one.value, str) and "ARGOCD_" in one.value:
            one.note("Argo CD's build variables are not replaced. Write {{ env.name }} or {{ env.k8s.namespace }}.")
    values = charts.values_in(helm["valuesObject"] or helm["values"])
    return present(
        releaseName=helm["releaseName"].text(application),
        crds="skip" if helm["skipCrds"].flag() else "apply",
        values=charts.with_pairs(values, helm["parameters"]),
    )


def _files_from_ref(files: Field, refs: dict[str, Field]) -> tuple[Json, list[str]]:
    """A component has one repository, so the first `$ref/` that is named becomes it."""
    named = [(one, *str(one.value)[1:].partition("/")[::2]) for one in files.items() if str(one.value).startswith("$")]
    ref = next((ref for _, ref, _ in named if ref in refs), None)
    paths = [path for one, own, path in named if own == ref and one.text()]
    return {} if ref is None else {"source": _git(refs[ref]), "path": "."}, paths


def _kustomize(settings: Field) -> Json:
    images = []
    for one in settings["images"].items():
        if not (image := _IMAGE.fullmatch(one.text())):
            raise one.error("should be an image, as in name=registry/name:tag")
        images += overrides.image(one, image["old"] or image["new"], image["new"], image["version"])
    patches = overrides.patches(settings["patches"])
    for one in settings["replicas"].items():
        patch = [{"op": "add", "path": "/spec/replicas", "value": one["count"].number()}]
        target = {"kind": "Deployment|StatefulSet|ReplicaSet", "name": re.escape(one["name"].required())}
        patches.append({"target": target, "patch": dump([patch])})
    namespace = settings["namespace"].text()
    return present(
        target=namespace and {"namespace": namespace, "forceNamespace": True}, images=images, patches=patches
    )


def _target(destination: Field, options: Field) -> Json:
    chosen = {one.text(): one for one in options.items()}
    for option, one in chosen.items():
        if option not in (*_ALWAYS_SO, "CreateNamespace=true"):
            one.note("left out. The annotations reconciler.dev/prune and reconciler.dev/replace set this by object.")
    where, cluster = destination["name"] if destination["name"].text() else destination["server"], ""
    if where.text() and where.text().rstrip("/") not in _HERE:
        cluster = dns_label(re.sub(r"^\w+://([^/]*@)?", "", where.text()))
        where.note(f"create the Cluster {cluster}, with a kubeconfig for it.")
    creates = "CreateNamespace=true" in chosen or None
    return present(namespace=destination["namespace"].text(), createNamespace=creates, cluster=cluster)


def _ignored(rule: Field) -> list[Json]:
    """Argo CD ignores what matches a path or a manager, and one of our rules needs both to match."""
    if rule["group"].text() not in ("", "*") and rule["kind"].text("*") == "*":
        rule["group"].note("left out, so the rule holds for every kind. Narrow it by kind.")
    rule["namespace"].leave("left out, so the rule holds in every namespace. Narrow it by name.")
    objects = present(kind=rule["kind"].text(), name=rule["name"].text())
    paths = [overrides.pointer_path(one) or "*" for one in rule["jsonPointers"].items()]
    for one in rule["jqPathExpressions"].items():
        steps = list(_JQ_STEP.finditer(str(one.value)))
        if steps and "".join(step[0] for step in steps) == one.value and one.text():
            paths.append(overrides.spelled_path([step[1] or step[2] or step[3] or 0 for step in steps], one))
    choices = present(paths=paths, managers=rule["managedFieldsManagers"].texts())
    return [objects | {key: values} for key, values in choices.items()]


ARGO_CD = Importer(
    "Argo CD",
    r"argoproj\.io/v[\s\S]*\bApplication\b",
    lambda document: is_kind(document, r"argoproj\.io", "Application", "ApplicationSet"),
    _convert,
    {
        "finalizers": "left out. After the takeover, deletionPolicy: destroy deletes the objects with the Environment.",
        "project": "left out. Rights come from target.serviceAccountName, and logins from source.secretRef.",
        "retry": "left out. What fails is retried by itself.",
        "allowEmpty": "left out. An empty render always waits for approval.",
        "revisionHistoryLimit": "left out. The last ten revisions are kept.",
        "managedNamespaceMetadata": "left out. Declare the Namespace among the manifests.",
        "plugin|jsonnet": "is not run. Commit what it renders, or run it in a script component.",
        "directory.(include|exclude)": "left out. Write it in a .reconcilerignore in that folder.",
        "valueFiles": "left out: values files come from the component's one repository. Copy it there.",
        "fileParameters": "left out. Put the file's text in helm.values or a values file.",
        "jqPathExpressions": "left out. Add it to drift.ignore, spelled as the diff prints it.",
        r"kustomize\.(name\w+|common\w+|components|label\w+)": overrides.IN_KUSTOMIZATION,
    },
)
