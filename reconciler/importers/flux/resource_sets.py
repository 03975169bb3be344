"""The Flux Operator's ResourceSet with its input providers, as the resources that it stands for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from reconciler.api.objects import Json, dig, labels_of
from reconciler.api.selector import Selector
from reconciler.errors import InvalidInputError
from reconciler.importers.conversion import Conversion, is_kind
from reconciler.importers.families import MOST_ITEMS, Combination, Family, pull_values
from reconciler.importers.fields import DocumentUsage, InputField
from reconciler.importers.repositories import git_address
from reconciler.importers.shaping import carried, present
from reconciler.importers.templating import Lacking, NotCarriedError, Templates, Unknown
from reconciler.render.yaml_reader import read_documents

GROUP = r"fluxcd\.controlplane\.io"
OPERATOR_KINDS = ["ResourceSet.fluxcd.controlplane.io", "ResourceSetInputProvider.fluxcd.controlplane.io"]
_PROVIDERS = {"GitHubPullRequest": "github", "GitLabMergeRequest": "gitlab", "GiteaPullRequest": "gitea"}


def is_resource_set(document: InputField) -> bool:
    return is_kind(document, GROUP, "ResourceSet")


@dataclass
class Stamped:
    """One resource, for one set of inputs."""

    document: InputField
    combination: Combination
    slot: object


@dataclass
class ResourceSet:
    document: InputField
    conversion: Conversion
    stamped: list[Stamped] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._spec = self.document["spec"]
        self._templates = Templates(self.document, self.conversion.references, ("<<", ">>"))
        self.family = Family(self.document, present(**self.conversion.metadata(self.document, whole=False)))
        self._namespace = self.family.metadata.get("namespace", "")

    @property
    def pull_number(self) -> str:
        return self._templates.printed(Unknown("each.pull.number"))

    def stamp(self) -> None:
        """Of two resources with one name, the operator applies the first."""
        found: dict[object, Stamped] = {}
        try:
            for combination in self._combinations():
                for slot, body, origin in self._resources(combination.values):
                    key = body.get("kind"), *(str(dig(body, "metadata", key)) for key in ("namespace", "name"))
                    if dig(body, "metadata", "annotations", "fluxcd.controlplane.io/reconcile") != "disabled":
                        document = InputField(body, DocumentUsage(origin.reading.file), origin.line)
                        found.setdefault(str(key), Stamped(document, combination, slot))
        except NotCarriedError as error:
            self.document.take()
            self.document.warn("not imported: {}.", f"{self.family.metadata.get('name')}, since {error}")
            return
        self.stamped = list(found.values())
        if dig(self.document.value, "metadata", "annotations", "fluxcd.controlplane.io/reconcile") == "disabled":
            self.family.fields["suspend"] = True
            self.document.note("is switched off. Its sets are suspended: check whether you want its Environments.")

    def _resources(self, values: Json) -> Iterator[tuple[object, Json, InputField]]:
        if self._spec["steps"]:
            self._spec["steps"].warn("their order is left out. Give the Environments a dependsOn.")
        for holder in (self._spec, *self._spec["steps"].items()):
            holder["name"].take()
            for resource in holder["resources"].items():
                yield resource.path, self._filled(resource.mapping(), values), resource
            template = holder["resourcesTemplate"]
            for index, body in enumerate(_parsed(self._templates.text(template.text(), values))):
                if isinstance(body, dict):
                    yield (template.path, index), body, template

    def _filled(self, value: Any, values: Json) -> Any:
        """The operator fills in YAML text, so a value that starts with an action gets the type that it looks like."""
        if isinstance(value, dict):
            return {self._templates.text(key, values): self._filled(inner, values) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._filled(inner, values) for inner in value]
        if not isinstance(value, str):
            return value
        text = self._templates.text(value, values)
        is_scalar = value.startswith("<<") and "\n" not in value
        return dig(next(iter(_parsed(f"value: {text}")), None), "value") if is_scalar else text

    def _combinations(self) -> list[Combination]:
        own = [Combination({"id": Lacking("inputs.id")} | item.mapping()) for item in self._spec["inputs"].items()]
        sources = [(self.document, own)] if own else []
        for reference in self._spec["inputsFrom"].items():
            sources += [(provider, self._provided(provider)) for provider in self._providers(reference)]
        if not sources:
            return [] if self._spec["inputsFrom"].value else [Combination({})]
        if self._spec["inputStrategy"]["name"].text() != "Permute":
            return [combination for _, combinations in sources for combination in combinations]
        if prod(len(combinations) for _, combinations in sources) > MOST_ITEMS:
            raise self._spec.error(f"gives more than {MOST_ITEMS:,} items")
        names = ["_".join(re.findall("[a-z0-9]+", source["metadata"]["name"].text().lower())) for source, _ in sources]
        permuted = [
            Combination(
                {"id": Lacking("inputs.id")} | {name: part.values for name, part in zip(names, parts, strict=True)},
                tuple(generator for part in parts for generator in part.each),
            )
            for parts in product(*(combinations for _, combinations in sources))
        ]
        if any(len(combination.each) > 1 for combination in permuted):
            raise NotCarriedError("a set has one generator of each kind")
        return permuted

    def _providers(self, reference: InputField) -> list[InputField]:
        reference["apiVersion"].take(), reference["kind"].take()
        name, kind = reference["name"].text() or None, "ResourceSetInputProvider"
        selector = Selector.parse(carried(Selector, reference["selector"]), place=reference.place)
        found = self.conversion.all_of(GROUP, kind, self._namespace, near=self.document, name=name)
        nearest = {
            str(dig(provider.value, "metadata", "name")): provider
            for provider in reversed(found)
            if selector.matches(labels_of(provider.value))
        }
        if not nearest:
            raise NotCarriedError("its input provider is not among the files")
        return [nearest[name] for name in sorted(nearest)]

    def _provided(self, provider: InputField) -> list[Combination]:
        spec, kind = provider["spec"], provider["spec"]["type"].required()
        self.conversion.metadata(provider, whole=False)
        defaults = spec["defaultValues"].mapping()
        if kind == "Static":
            return [Combination({"id": Lacking("inputs.id")} | defaults)]
        if kind not in _PROVIDERS:
            provider.take()
            raise NotCarriedError(f"a set has no generator like {kind}")
        secret = spec["secretRef"]["name"].text("git-host")
        spec["secretRef"].note("put a token that may also comment in the key token of the Secret {}.", secret)
        spec.remark("pull requests from forks get no preview, unless you set forks: true.")
        if every := dig(provider.value, "metadata", "annotations", "fluxcd.controlplane.io/reconcileEvery"):
            self.family.fields["interval"] = every
        generator = present(
            source={"repo": git_address(spec["url"])},
            provider=_PROVIDERS[kind],
            secretRef={"name": secret},
            labels=spec["filter"]["labels"].texts(),
        )
        values = pull_values(id="number", sha="commit", branch="branch", author="author", title="title")
        return [Combination(defaults | values | {"labels": Lacking("inputs.labels")}, ({"pullRequests": generator},))]


def _parsed(text: str) -> list[Any]:
    try:
        return [document.value for document in read_documents(text.encode(), "")]
    except InvalidInputError:
        raise NotCarriedError("one of its templates gives no valid YAML") from None
