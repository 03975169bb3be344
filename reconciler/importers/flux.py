"""Flux's Kustomization and HelmRelease, each with its source."""

import posixpath
import re

from reconciler.api.names import MAIN_COMPONENT
from reconciler.api.objects import Json, dig
from reconciler.importers import charts, flux_artifacts, overrides
from reconciler.importers.conversion import Conversion, Importer, is_kind
from reconciler.importers.fields import Field
from reconciler.importers.naming import dns_label
from reconciler.importers.repositories import address, git_address, inner_path
from reconciler.importers.secrecy import warn_if_in_clear
from reconciler.importers.shaping import present

_SOURCES = r"source\.toolkit\.fluxcd\.io"
_RELEASES = r"helm\.toolkit\.fluxcd\.io"
_RENDERED = "kustomize build OVERLAY | reconciler import -"


class _Resource:
    def __init__(self, document: Field, conversion: Conversion) -> None:
        self.document, self.conversion, self.spec = document, conversion, document["spec"]
        given = conversion.metadata(document)
        self.name, self.namespace = given["name"], given.get("namespace", "")
        self.metadata = conversion.environment_metadata(given, document["metadata"]["name"])

    def add(self, own: Json, target: Json, component: Json, mode: str) -> None:
        spec, common = self.spec, self.spec["commonMetadata"]
        patches = [*component.get("patches", []), *overrides.patch_for_all(common["labels"], common["annotations"])]
        account = spec["serviceAccountName"].text()
        if account and self.namespace not in ("", self.metadata.get("namespace", "")):
            spec["serviceAccountName"].note("this account must now be in the Environment's namespace.")
        cluster = dns_label(spec["kubeConfig"]["secretRef"]["name"].text(), "")
        if cluster:
            spec["kubeConfig"].note(f"create the Cluster {cluster}, whose kubeconfRef names this Secret.")
        self.document.note(
            "imported in observe mode, which applies nothing. To take over, suspend it in Flux and delete it, "
            f"then set adoptFrom: [flux] and drift.mode: {mode}."
        )
        rules = spec["ignore"].items() + spec["driftDetection"]["ignore"].items()
        fields = own | present(
            target=target | present(serviceAccountName=account, cluster=cluster),
            autoApprove=True,
            drift=present(mode="observe", ignore=[rule for one in rules for rule in _ignored(one)]),
            timeout=spec["timeout"].text(),
            suspend=spec["suspend"].flag(),
            components=[{"name": MAIN_COMPONENT} | component | present(patches=patches)],
        )
        self.conversion.add_environment(self.metadata, fields, self.document)

    def source(self, reference: Field, *kinds: str, home: str = "") -> Field | None:
        """`home` is the namespace of what holds the reference, if that is another resource."""
        kind, name = reference["kind"].required(), reference["name"].required()
        reference["apiVersion"].take()
        namespace = reference["namespace"].text(home or self.namespace)
        found = self.conversion.find(self.document, _SOURCES, kind, name, namespace) if kind in kinds else None
        if found:
            self.conversion.metadata(found)
            for key in ("labels", "annotations"):
                found["metadata"][key].leave("left out: a source is no resource of its own. Nothing is needed.")
        return found

    def folder(self, reference: Field, path: str) -> tuple[Json, str]:
        """The Git source and the path in it."""
        home = reference["namespace"].text(self.namespace)
        is_generated = reference["kind"].text() == "ExternalArtifact"
        if is_generated and (origin := flux_artifacts.traced(reference, home, path, self.conversion)):
            reference["apiVersion"].take()
            return self.git(origin[0], home), origin[1]
        return self.git(reference), path

    def git(self, reference: Field, home: str = "") -> Json:
        if not (found := self.source(reference, "GitRepository", home=home)):
            kind, repo = reference["kind"].text(), self.conversion.options.repo
            cause = "is not among the files" if kind == "GitRepository" else "cannot be a source, only Git can"
            advice = (
                "--repo stands in for it: check source.ref and the path" if repo else "Set spec.source, or give --repo"
            )
            reference.note(f"the {kind} {reference['name'].text()} {cause}. {advice}.")
            return present(source=present(repo=repo))
        spec, refs = found["spec"], found["spec"]["ref"]
        # In Flux's order of precedence.
        chosen, *beaten = [refs[key] for key in ("commit", "name", "tag", "branch") if refs[key].text()] or [
            refs["tag"]
        ]
        for one in beaten:
            one.note(f"left out, since {chosen.path[-1]} wins over it. Nothing is needed.")
        source = present(
            repo=git_address(spec["url"]), ref=chosen.text("master"), secretRef=self.login(spec["secretRef"], found)
        )
        return present(source=source, interval=spec["interval"].text())

    def login(self, reference: Field, owner: Field) -> Json:
        home = dig(owner.value, "metadata", "namespace")
        if reference and home not in (None, self.metadata.get("namespace")):
            reference.note("copy this Secret to the Environment's namespace.")
        return present(name=reference["name"].text())


def _kustomization(resource: _Resource) -> None:
    spec, after = resource.spec, resource.spec["postBuild"]
    own, path = resource.folder(spec["sourceRef"], inner_path(spec["path"].text()))
    own["prune"] = bool(spec["prune"].flag())
    if spec["decryption"]["secretRef"] and spec["decryption"]["provider"].text():
        own["decryption"] = {"secretRef": resource.login(spec["decryption"]["secretRef"], resource.document)}
        spec["decryption"].note("only age keys decrypt. Encrypt files for PGP or a KMS again.")
    for name, value in after["substitute"].entries().items():
        warn_if_in_clear(name, value, "Move it to a Secret under variablesFrom.")
    own |= present(
        variablesFrom=[
            {"secretRef" if one["kind"].text() == "Secret" else "configMapRef": resource.login(one, resource.document)}
            for one in after["substituteFrom"].items()
        ],
        variables=[{"name": name, "value": value} for name, value in after["substitute"].text_map().items()],
    )
    interpolates = "variables" in own or "variablesFrom" in own
    if interpolates:
        after.note("${NAME} in the manifests is not replaced. Write it {{ env.vars.NAME }} there.")
    namespace = spec["targetNamespace"].text()
    component = present(path=path, interpolate=interpolates or None) | _overrides([spec])
    resource.add(own, {"namespace": namespace, "forceNamespace": True} if namespace else {}, component, "heal")


def _release(resource: _Resource) -> None:
    spec, chart = resource.spec, resource.spec["chart"]["spec"]
    own: Json = {}
    component: Json = {}
    if spec["chartRef"]:
        helm = _registry_chart(resource, spec["chartRef"])
    elif chart["sourceRef"]["kind"].required() == "HelmRepository":
        helm = _repository_chart(resource, chart)
    else:
        own, path = resource.git(chart["sourceRef"]), inner_path(chart["chart"].required())
        files = [posixpath.relpath(f"/{inner_path(one)}", f"/{path}") for one in chart["valuesFiles"].texts()]
        component, helm = {"path": path}, present(valuesFiles=files)
    namespace = spec["targetNamespace"].text()
    release = spec["releaseName"].text(f"{namespace}-{resource.name}" if namespace else resource.name)
    component["helm"] = helm | present(releaseName=release, crds=_crds(spec), values=charts.values_in(spec["values"]))
    component |= _overrides([one["kustomize"] for one in spec["postRenderers"].items()])
    target = present(
        namespace=namespace or resource.namespace, createNamespace=spec["install"]["createNamespace"].flag()
    )
    resource.add(own, target, component, "heal" if spec["driftDetection"]["mode"].text() == "enabled" else "alert")


def _crds(spec: Field) -> str:
    """What Flux does from now on decides: a CRD that it replaces only at the install is never updated."""
    install, upgrade = spec["install"]["crds"], spec["upgrade"]["crds"]
    for policy in (install, upgrade):
        if policy.text() not in ("", "Skip", "Create", "CreateReplace"):
            raise policy.error("should be Skip, Create or CreateReplace")
    if upgrade.text() == "CreateReplace":
        return "apply"
    is_skipped = install.text("Skip" if spec["install"]["skipCRDs"].flag() else "Create") == "Skip"
    return "skip" if is_skipped and upgrade.text("Skip") == "Skip" else "create"


def _repository_chart(resource: _Resource, chart: Field) -> Json:
    version = chart["version"].text()
    named = present(chart=chart["chart"].required(), version=version if version != "*" else "")
    if not (found := resource.source(chart["sourceRef"], "HelmRepository")):
        return _unknown_repository(chart["sourceRef"]) | named
    found["spec"]["type"].take()
    return {"repo": address(found["spec"]["url"])} | named | _access(resource, found)


def _registry_chart(resource: _Resource, reference: Field) -> Json:
    if not (found := resource.source(reference, "OCIRepository", "HelmChart")):
        return _unknown_repository(reference) | {"chart": reference["name"].text()}
    spec = found["spec"]
    if found.value["kind"] == "HelmChart":
        return _repository_chart(resource, spec)
    repo, _, chart = address(spec["url"]).rstrip("/").rpartition("/")
    spec["layerSelector"].take()  # helm picks the chart's layer by itself.
    version = spec["ref"]["semver"].text() or spec["ref"]["tag"].text()
    return present(repo=repo, chart=chart, version=version) | _access(resource, found)


def _access(resource: _Resource, source: Field) -> Json:
    spec = source["spec"]
    if spec["secretRef"] and spec["url"].text().startswith("oci://"):
        spec["secretRef"].note("this Secret needs the keys username and password, and not a Docker config.")
    return present(secretRef=resource.login(spec["secretRef"], source), plainHttp=spec["insecure"].flag())


def _unknown_repository(reference: Field) -> Json:
    name = f"{reference['kind'].text()} {reference['name'].text()}"
    reference.note(f"the {name} is not among the files. Import a folder that holds both, or set helm.repo.")
    return {"repo": "https://charts.invalid"}


def _overrides(settings: list[Field]) -> Json:
    images = []
    for one in (image for each in settings for image in each["images"].items()):
        version = "".join(f"{mark}{one[key].text()}" for key, mark in (("newTag", ":"), ("digest", "@")) if one[key])
        images += overrides.image(one, one["name"].required(), one["newName"].text(), version)
    return present(images=images, patches=[patch for each in settings for patch in overrides.patches(each["patches"])])


def _ignored(rule: Field) -> list[Json]:
    target = rule["target"]
    objects = {key: target[key].text().replace(".*", "*") for key in ("kind", "name")}
    is_narrower = any(target[key] for key in ("namespace", "labelSelector", "annotationSelector"))
    is_narrower |= bool(target["group"]) and not objects["kind"]
    if is_narrower or not all(re.fullmatch(r"[\w.*-]*", pattern) for pattern in objects.values()):
        rule.leave(
            "left out: a rule picks objects only by kind and name, with * as a wildcard. Add it to drift.ignore."
        )
        return []
    target["group"].take(), target["version"].take()
    paths = [overrides.pointer_path(one) or "*" for one in rule["paths"].items()]
    return [present(**objects, paths=paths)] if paths else []


def _convert(document: Field, conversion: Conversion) -> None:
    if document.value["kind"] == "Kustomization":
        is_whole, convert = dig(document.value, "spec", "sourceRef"), _kustomization
    else:
        is_whole = dig(document.value, "spec", "chartRef") or dig(document.value, "spec", "chart", "spec", "sourceRef")
        convert = _release
    if is_whole:
        convert(_Resource(document, conversion))
    else:
        document["spec"].entries()
        document.leave(f"not imported: it names no source, as a patch does. Use: {_RENDERED}")


FLUX = Importer(
    "Flux",
    r"toolkit\.fluxcd\.io/v",
    lambda one: (
        is_kind(one, r"kustomize\.toolkit\.fluxcd\.io", "Kustomization") or is_kind(one, _RELEASES, "HelmRelease")
    ),
    _convert,
    {
        "interval|retryInterval": "left out: drift is watched, not polled. Nothing is needed.",
        "dependsOn": "left out: Environments do not wait for each other. Make them components of one, with dependsOn.",
        "wait|healthChecks|healthCheckExprs": "left out: the health of every object is checked. Nothing is needed.",
        "force": "left out. Annotate each object that may be re-created reconciler.dev/replace=true.",
        "deletionPolicy": "left out. To delete the objects with the Environment, set deletionPolicy: destroy.",
        "namePrefix|nameSuffix|components": overrides.IN_KUSTOMIZATION,
        "valuesFrom": "left out, so the chart renders without these values. Put them in helm.valuesFiles, or each as "
        "{{ env.vars.KEY }} in helm.values, with the Secret or ConfigMap under variablesFrom.",
        "valuesFiles": "left out: files inside a downloaded chart are not read. Copy their values to helm.values.",
        r"(install|upgrade)\.\w+|rollback|uninstall|test|maxHistory|storageNamespace": "left out: charts are rendered "
        "and applied, with no Helm release or tests. Use reconciler rollback to go back.",
        "semver": "left out: a ref is one branch, tag or commit. Set source.ref.",
        r"chart\.spec\.version": "left out, as Flux leaves it out for a chart in Git. Nothing is needed.",
        "optional": "left out, so it must exist.",
        "ignore": "left out. Write it in a .reconcilerignore.",
        "verify": "left out: signatures are not verified. Verify them before you merge.",
    },
)
