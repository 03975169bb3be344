"""Argo CD's ApplicationSet, as the Applications that it stands for."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from reconciler.api.objects import Json, dig, maps_in
from reconciler.api.selector import Selector
from reconciler.errors import InvalidInputError
from reconciler.importers.checkout import InputCheckout
from reconciler.importers.conversion import Conversion
from reconciler.importers.families import MOST_ITEMS, Combination, Family, pull_values
from reconciler.importers.fields import DocumentUsage, InputField
from reconciler.importers.repositories import git_address, host_and_path, without_login
from reconciler.importers.shaping import carried, present
from reconciler.importers.templating import ANY_KEY, MARK, Lacking, NotCarriedError, Templates, Unknown, normalized
from reconciler.render.set_values import patched
from reconciler.render.yaml_reader import read_documents, read_file

HERE = ("https://kubernetes.default.svc", "in-cluster")
_SERVER = Unknown("each.cluster.server")
_AS_NAMED = "a set does not make a name valid, as Argo CD's …Normalized values do. An item with a bad name fails alone."
_NO_SLUG = "branch_slug becomes the pull request's number. Check the names and hosts that it was in."
_NO_SHORT = "head_short_sha becomes the whole commit. Tag images with that."
_HOSTS = {"github": "https://github.com", "gitlab": "https://gitlab.com", "gitea": ""}


class ApplicationSet:
    def __init__(self, document: InputField, conversion: Conversion, checkout: InputCheckout | None) -> None:
        self._document, self._spec, self._checkout = document, document["spec"], checkout
        self._templates = Templates(document, conversion.references, is_go=bool(self._spec["goTemplate"].flag()))
        self._lists_git = False
        policy = self._spec["syncPolicy"]["applicationsSync"]
        if policy.text() in ("create-only", "create-delete"):
            policy.note("a set also updates its Environments. To keep one as it is, suspend it.")
        keeps = policy.text() in ("create-only", "create-update")
        self.family = Family(document, conversion.metadata(document), {"prune": False} if keeps else {})

    @property
    def pull_number(self) -> str:
        return self._templates.printed(Unknown("each.pull.number"))

    def applications(self) -> list[tuple[InputField, Combination]]:
        """What a set cannot compute from a folder or a file is computed now, if the checkout has them."""
        notes = self._document.reading.notes
        before = len(notes)
        try:
            made = self._applications()
        except NotCarriedError as cause:
            del notes[before:]
            self._lists_git, self._templates.used = True, {}
            try:
                made = self._applications()
            except NotCarriedError as error:
                del notes[before:]
                self._document.take()
                self._document.warn(
                    "not imported: {}. For the Applications that it made, use: "
                    "kubectl get applications -A -o yaml | reconciler import -",
                    f"{self.family.metadata['name']}, since {error if error.args else cause}",
                )
                return []
            advice = "lists what is in Git today, and will not find a new folder or file: {}."
            self._spec["generators"].note(advice, f"{self.family.metadata['name']}, since {cause}")
        self._templates.tell_caveats()
        if not made:
            self._spec["generators"].note("give no item, so {} is not imported.", self.family.metadata["name"])
        elif not self._spec["syncPolicy"]["preserveResourcesOnDeletion"].flag():
            self._document.remark(
                "what an item deployed stays when it goes. To delete it, set deletionPolicy: destroy."
            )
        if (wave := self._document["metadata"]["annotations"]["argocd.argoproj.io/sync-wave"]) and made:
            wave.remark("left out: sets have no order. Give the template a dependsOn.")
        return made

    def _applications(self) -> list[tuple[InputField, Combination]]:
        made = []
        for generator in self._spec["generators"].items():
            own = next(filter(None, (entry["template"] for entry in _kinds(generator).values())), None)
            template = patched(self._spec["template"].mapping(), _without_blanks(own.mapping()) if own else {})
            made += [(self._application(template, item, not own), item) for item in self._combinations(generator)]
        return made

    def _application(self, template: Json, item: Combination, is_as_written: bool) -> InputField:
        body, written = self._templates.filled(template, item.values), self._spec["template"]
        if patch := self._spec["templatePatch"].text():
            body = patched(body, _parsed(self._templates.text(patch, item.values)) or {})
        if server := self._templates.used.get(_SERVER):
            if dig(body, "spec", "destination", "server") == server:
                body["spec"]["destination"]["server"] = self._templates.printed(Unknown("each.cluster.name"))
            if server in str(body):
                raise NotCarriedError("a set has no value like a cluster's server")
        if not isinstance(body.get("metadata"), dict):
            raise written["metadata"].error("should be a map with a name")
        body["metadata"] |= present(namespace=self.family.metadata.get("namespace"))
        node = written.node if is_as_written and not patch else None
        body |= {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
        return InputField(body, DocumentUsage(written.reading.file), written.line, node)

    def _combinations(self, generator: InputField) -> list[Combination]:
        readers: dict[str, Callable[[InputField], list[Combination]]] = {
            "list": self._list,
            "git": self._git,
            "clusters": self._clusters,
            "pullRequest": self._pull_requests,
            "matrix": self._matrix,
            "merge": self._merge,
        }
        found = []
        for kind, settings in _kinds(generator).items():
            if kind not in readers:
                raise NotCarriedError(f"a set has no generator like {kind}")
            for item in readers[kind](settings):
                added = self._templates.filled(settings["values"].text_map(), item.values)
                found.append(replace(item, values=item.values | present(values=added)))
        if len(found) > MOST_ITEMS:
            raise generator.error(f"gives more than {MOST_ITEMS:,} items")
        if not generator["selector"]:
            return found
        if any(item.each for item in found):
            raise NotCarriedError("a set cannot select among a generator's items")
        selector = Selector.parse(carried(Selector, generator["selector"]), place=generator["selector"].place)
        return [item for item in found if selector.matches(_flat(item.values))]

    def _list(self, settings: InputField) -> list[Combination]:
        more = _parsed(settings["elementsYaml"].text()) or []
        if not isinstance(more, list):
            raise NotCarriedError("its elementsYaml is no list")
        return [
            Combination(values) for values in (*map(InputField.mapping, settings["elements"].items()), *maps_in(more))
        ]

    def _matrix(self, settings: InputField) -> list[Combination]:
        if len(generators := settings["generators"].items()) != 2:
            raise settings["generators"].error("should have two generators")
        (first, second), found = generators, []
        is_templated = "{{" in str(_without(second.value, "values", "template"))
        for one in self._combinations(first):
            if is_templated:  # The second one's settings may use the values of the first.
                filled = self._filled_generator(second.take(), one.values)
                if MARK.search(str(_without(filled, "values"))):
                    raise NotCarriedError("one of its generators uses the values of another")
            for other in self._combinations(replace(second, value=filled) if is_templated else second):
                kinds = [kind for generator in (*one.each, *other.each) for kind in generator]
                if len(set(kinds)) < len(kinds):
                    raise NotCarriedError("a set has one generator of each kind")
                found.append(Combination(patched(other.values, one.values), one.each + other.each))
        return found

    def _filled_generator(self, generator: Any, values: Json) -> Any:
        if not isinstance(generator, dict) or not all(isinstance(inner, dict) for inner in generator.values()):
            return generator
        return {
            kind: settings | self._templates.filled(_without(settings, "values", "template"), values)
            for kind, settings in generator.items()
        }

    def _merge(self, settings: InputField) -> list[Combination]:
        keys, layers = settings["mergeKeys"].texts(), list(map(self._combinations, settings["generators"].items()))
        if any(item.each for layer in layers for item in layer):
            raise NotCarriedError("a set multiplies its generators, and does not merge them")
        merged: dict[object, Json] = {}
        for layer in layers:
            for item in layer:
                key = tuple(map(_flat(item.values).get, keys))
                if layer is layers[0] or key in merged:
                    merged[key] = patched(merged.get(key), item.values)
        return list(map(Combination, merged.values()))

    def _clusters(self, settings: InputField) -> list[Combination]:
        if settings["flatList"].flag():
            raise NotCarriedError("a set has no flatList")
        selector, name = carried(Selector, settings["selector"]), Unknown("each.cluster.name")
        here = {"name": HERE[1], "nameNormalized": HERE[1], "server": HERE[0], "project": ""}
        local = [] if any(selector.values()) else [Combination(here)]
        selector.get("matchLabels", {}).pop("argocd.argoproj.io/secret-type", None)
        settings.note("create a Cluster for each of Argo CD's clusters, with the name and the labels of its Secret.")
        metadata = {"labels": Unknown("each.cluster.labels"), "annotations": Lacking("a cluster's annotations")}
        values = {"name": name, "nameNormalized": name, "server": _SERVER, "project": Lacking("a cluster's project")}
        return [Combination(values | {"metadata": metadata}, ({"clusters": present(**selector)},)), *local]

    def _git(self, settings: InputField) -> list[Combination]:
        is_folders, prefix = bool(settings["directories"].value), settings["pathParamPrefix"].text()
        patterns: dict[bool, list[str]] = {False: [], True: []}
        for entry in settings["directories" if is_folders else "files"].items():
            pattern = entry["path"].required().replace("[^", "[!")
            # To Go's path.Match, two stars are one.
            patterns[bool(entry["exclude"].flag())].append(re.sub(r"\*+", "*", pattern) if is_folders else pattern)
        if not patterns[False]:
            raise settings.error("names no directories or files")
        source = present(repo=git_address(settings["repoURL"]), ref=settings["revision"].text())
        root = self._root(source["repo"], patterns[False])
        listed = _listed(root, patterns[False], patterns[True], is_folders) if root else []

        def named(path: Json) -> Json:
            return {prefix: {"path": path}} if prefix else {"path": path}

        if self._lists_git:
            if not root:
                raise NotCarriedError
            settings["requeueAfterSeconds"].take()
            return [
                Combination(values | named(_path_values(path, is_folders)))
                for path in listed
                for values in ([{}] if is_folders else _values_in(root / path))
            ]
        self._poll(settings)
        paths = present(source=source, match=patterns[False], exclude=patterns[True])
        if is_folders:
            return [Combination(named(_unknown_path("folder", "path", "name")), ({"folders": paths},))]
        if root and any(len(_values_in(root / path)) > 1 for path in listed):
            raise NotCarriedError("one of its files holds a list of items")
        if root and not all(any(_is_at_its_depth(path, pattern) for pattern in patterns[False]) for path in listed):
            raise NotCarriedError("a * of its patterns spans folders")
        if not root:
            settings["files"].remark("here a * stays within one name. Where it should span folders, write **.")
        file = {"filename": Lacking("path.filename"), "filenameNormalized": Lacking("path.filenameNormalized")}
        values = named(_unknown_path("file", "folder", "folderName") | file) | {ANY_KEY: Unknown("each.file.values")}
        return [Combination(values, ({"files": paths},))]

    def _root(self, repo: str, patterns: list[str]) -> Path | None:
        """Of the checkout, if it is this repository's."""
        starts = [posixpath.dirname(re.split(r"[*?\[]", pattern)[0]) or "." for pattern in patterns]
        checkout = self._checkout
        return checkout.root if checkout and any(checkout.folder(repo, start) for start in starts) else None

    def _pull_requests(self, settings: InputField) -> list[Combination]:
        if not (provider := next((name for name in _HOSTS if settings[name]), None)):
            raise NotCarriedError("only the pull requests of GitHub, GitLab, Gitea and Forgejo are read")
        host, spec = settings[provider], dig(self._spec["template"].value, "spec")
        api = without_login(host["api"].text()).rstrip("/")
        project = host["project"].text() if provider == "gitlab" else f"{host['owner'].text()}/{host['repo'].text()}"
        site = re.sub(r"/api(/v[0-9])?$", "", api).replace("//api.github.com", "//github.com") or _HOSTS[provider]
        urls = [
            str(source.get("repoURL")) for source in maps_in(dig(spec, "sources")) or maps_in([dig(spec, "source")])
        ]
        own = [url for url in urls if project.isdecimal() or host_and_path(url).endswith(f"/{project.lower()}")]
        if project.isdecimal():
            host["project"].note("the number is taken to mean the template's repository. Check pullRequests.source.")
        secret = host["tokenRef"]["secretName"].text()
        if host["tokenRef"]["key"].text() != "token" or not secret:
            host.note("put a token that may also comment in the key token of the Secret {}.", secret or "git-host")
        settings.remark("pull requests from forks get no preview, unless you set forks: true.")
        self._poll(settings)
        generator = present(
            source={"repo": git_address(host, own[0] if own else f"{site}/{project}.git")},
            provider=provider,
            apiUrl=site + {"github": "/api/v3", "gitlab": "/api/v4", "gitea": "/api/v1"}[provider]
            if site != _HOSTS[provider]
            else None,
            secretRef={"name": secret or "git-host"},
            labels=host["labels"].texts(),
        )
        values = pull_values(number="number", branch="branch", head_sha="commit", title="title", author="author")
        values |= dict.fromkeys(("head_short_sha", "head_short_sha_7"), Unknown("each.pull.commit", _NO_SHORT, True))
        values |= {name: Lacking(name) for name in ("target_branch", "target_branch_slug", "labels")}
        values["branch_slug"] = Unknown("each.pull.number", _NO_SLUG, is_wrong=True)
        return [Combination(values, ({"pullRequests": generator},))]

    def _poll(self, settings: InputField) -> None:
        if settings["requeueAfterSeconds"] and (seconds := settings["requeueAfterSeconds"].number()):
            self.family.fields["interval"] = f"{seconds}s"


def _kinds(generator: InputField) -> dict[str, InputField]:
    return {kind: settings for kind, settings in generator.entries().items() if kind != "selector" and settings}


def _without(value: Any, *keys: str) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without(inner, *keys) for key, inner in value.items() if key not in keys}


def _without_blanks(value: Any) -> Any:
    """Go writes a generator's template out with all its fields empty."""
    return present(**{key: _without_blanks(inner) for key, inner in value.items()}) if type(value) is dict else value


def _flat(values: Any, start: str = "") -> dict[str, str]:
    if not isinstance(values, dict):
        text = str(values).lower() if isinstance(values, bool) else str(values)
        return {start[:-1]: text} | ({"path": text} if start == "path.path." else {})
    return {name: text for key, inner in values.items() for name, text in _flat(inner, f"{start}{key}.").items()}


def _parsed(text: str) -> Any:
    try:
        return next((document.value for document in read_documents(text.encode(), "")), None)
    except InvalidInputError:
        raise NotCarriedError("one of its templates gives no valid YAML") from None


def _unknown_path(root: str, path: str, name: str) -> Json:
    return {
        "path": Unknown(f"each.{root}.{path}"),
        "basename": Unknown(f"each.{root}.{name}"),
        "basenameNormalized": Unknown(f"each.{root}.{name}", _AS_NAMED),
        "segments": Unknown(f"each.{root}.segments"),
    }


def _path_values(path: str, is_folder: bool) -> Json:
    folder, file = (path, "") if is_folder else posixpath.split(path)
    name = posixpath.basename(folder := folder or ".")
    names = {"basename": name, "basenameNormalized": normalized(name), "segments": folder.split("/")}
    return {"path": folder} | names | present(filename=file, filenameNormalized=normalized(file))


def _values_in(file: Path) -> list[Json]:
    value: Any = next((document.value for document in read_documents(read_file(file), str(file))), {})
    return maps_in(value if isinstance(value, list) else [value])


def _is_at_its_depth(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern) and ("**" in pattern or path.count("/") == pattern.count("/"))


def _listed(root: Path, match: list[str], exclude: list[str], is_folders: bool) -> list[str]:
    """As Argo CD finds them by default: in the pattern for a file, a * spans folders."""
    fits = _is_at_its_depth if is_folders else fnmatchcase
    found = (path for path in root.rglob("*") if not path.is_symlink() and path.is_dir() == is_folders)
    return [
        path
        for path in sorted(path.relative_to(root).as_posix() for path in found)
        if any(fits(path, pattern) for pattern in match) and not any(fits(path, pattern) for pattern in exclude)
        if not re.search(r"(^|/)\." if is_folders else r"^\.git/", path)
    ]
