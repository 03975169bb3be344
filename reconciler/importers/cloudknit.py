"""CloudKnit's Environment, whose Terraform components have our fields."""

import re
from dataclasses import replace
from typing import Any

from reconciler.api.component import Component, Output
from reconciler.api.environment import SelectiveReconcile
from reconciler.api.names import TEAM_LABEL
from reconciler.api.objects import Json
from reconciler.api.runs import Aws, Module, OverlayData, RepositoryFile
from reconciler.importers.conversion import Conversion, Importer, is_kind
from reconciler.importers.fields import InputField
from reconciler.importers.naming import ComponentNames, dns_label
from reconciler.importers.ordering import listed_order
from reconciler.importers.repositories import address, git_address, home_of, inner_path
from reconciler.importers.secrecy import warn_if_in_clear
from reconciler.importers.shaping import carried, checked, present
from reconciler.render.interpolate import replace_text

_DEFAULT_REGION = "us-east-1"
_LOCAL = re.compile(r"\$\{zlocals\.([^}]+)\}")
_OUTPUT = re.compile(r"(?:data\.terraform_remote_state\.([^.]+)\.outputs|([^.]+))\.([\w-]+)(.*)", re.DOTALL)


def _convert(document: InputField, conversion: Conversion) -> None:
    given = conversion.metadata(document)
    spec = _with_locals(document["spec"])
    team, short_name = dns_label(spec["teamName"].text(), ""), spec["envName"].text()
    if team:
        given["labels"] = given.get("labels", {}) | {TEAM_LABEL: team}
    if short_name not in given["name"]:
        spec["envName"].note("left out: the Environment is named after metadata.name. Rename it if you prefer this.")
    metadata = conversion.environment_metadata(given, document["metadata"]["name"])
    secrets = {"org": "org", "team": f"team-{team}", "environment": f"env-{metadata['name']}"}
    listed = spec["components"].items()
    if not listed:
        raise spec["components"].error("missing")
    names = ComponentNames([(component["name"].required(), component["name"]) for component in listed])
    components = {names[component["name"].text()]: _component(component, names, secrets) for component in listed}
    listed_order(
        {name: _read_outputs(component, components) for name, component in components.items()}, spec["components"]
    )
    spec["components"].note(
        "the state stays in CloudKnit's bucket. Name that backend in each overlayData, or all is created anew. "
        "Give the runs AWS credentials, and aws.region where a module counted on us-east-1."
    )
    selective = spec["selectiveReconcile"]
    files = [
        file
        for component in components.values()
        for file in (component.get("variablesFile"), *component.get("overlayFiles", ()))
    ]
    lacks_source = any(file and "source" not in file for file in files)
    fields = present(
        source=home_of(document.reading.file.parent, conversion.options, document)[0] if lacks_source else None,
        autoApprove=spec["autoApprove"].flag(),
        teardown=spec["teardown"].flag(),
        selectiveReconcile=carried(SelectiveReconcile, selective) if selective else None,
        components=[checked(Component, *pair) for pair in zip(components.values(), listed, strict=True)],
    )
    conversion.add_environment(metadata, fields, document)


def _with_locals(spec: InputField) -> InputField:
    """They can stand in names, where a variable cannot, so their values are filled in."""
    values = {local["name"].required(): local["value"].text() for local in spec["zlocals"].items()}
    if values:
        spec["zlocals"].note("filled in here. Replace ${zlocals.NAME} in the .tfvars files yourself.")
    for setting in spec.below():
        for name in _LOCAL.findall(setting.value) if isinstance(setting.value, str) else ():
            if name not in values:
                raise setting.error("names a local that zlocals lacks")
    filled = replace_text(spec.value, lambda text: _LOCAL.sub(lambda found: values[found[1]], text), place=spec.place)
    return replace(spec, value=filled)


def _component(component: InputField, names: ComponentNames, secrets: dict[str, str]) -> Json:
    kind = component["type"].text("terraform")
    if kind not in ("terraform", "helm", "argocd"):
        raise component["type"].error("should be terraform, helm or argocd")
    variables = [made for variable in component["variables"].items() if (made := _variable(variable, names))]
    return present(
        name=names[component["name"].text()],
        **(
            _terraform(component, secrets)
            if kind == "terraform"
            else _manifests(component, variables if kind == "helm" else [])
        ),
        dependsOn=[names.referred_to(dependency.text(), dependency) for dependency in component["dependsOn"].items()],
        variables=variables,
        tags=[{"name": tag["name"].required(), "value": tag["value"].text()} for tag in component["tags"].items()],
        **{key: component[key].flag() for key in ("autoApprove", "destroy", "destroyProtection")},
    )


def _terraform(component: InputField, secrets: dict[str, str]) -> Json:
    source, file = address(component["module"]["source"]), component["variablesFile"]
    is_for_aws = source == "aws" or "terraform-aws-" in source
    return {
        "type": "terraform",
        "module": carried(Module, component["module"]) | {"source": source},
        "aws": ({"region": _DEFAULT_REGION} if is_for_aws else {}) | carried(Aws, component["aws"]),
        "variablesFile": carried(RepositoryFile, file) | _repository(file),
        "secrets": [_secret(secret, secrets) for secret in component["secrets"].items()],
        "overlayFiles": [_overlay(overlay) for overlay in component["overlayFiles"].items()],
        "overlayData": [carried(OverlayData, data) for data in component["overlayData"].items()],
        "outputs": [carried(Output, output, but=["fromObject"]) for output in component["outputs"].items()],
    }


def _manifests(component: InputField, variables: list[Json]) -> Json:
    where = component["source"] or component["module"]
    source = present(repo=git_address(where["repo"] or where["source"]), ref=(where["ref"] or where["version"]).text())
    values = {variable["name"]: f"{{{{ component.vars.{variable['name']} }}}}" for variable in variables}
    return {"source": source, "path": inner_path(where["path"].text()), "helm": present(values=values)}


def _repository(file: InputField) -> Json:
    return present(source=address(file["source"]) if file["source"] else None, ref=file["ref"].text())


def _overlay(overlay: InputField) -> Json:
    given = (overlay["paths"], overlay["path"])
    paths = [
        path for entry in given for path in (entry.texts() if isinstance(entry.value, list) else [entry.text()]) if path
    ]
    return _repository(overlay) | {"paths": paths}


def _variable(variable: InputField, names: ComponentNames) -> Json:
    name, value, source = variable["name"].required(), variable["value"], variable["valueFrom"]
    if not source.text():
        warn_if_in_clear(name, value, "Move it to secrets.")
        typed: Any = value.take() if isinstance(value.value, list | dict | bool) else value.text()
        return {"name": name, "value": typed}
    if not (found := _OUTPUT.fullmatch(source.text())):
        raise source.error("should name a component and its output, such as networking.vpc_id")
    if found[1] and found[1] not in names:
        variable.leave(f"left out: it reads the state of {found[1]}, which is no component. Give it a value.")
        return {}
    return {"name": name, "valueFrom": f"{names.referred_to(found[1] or found[2], source)}.{found[3]}{found[4]}"}


def _secret(secret: InputField, secrets: dict[str, str]) -> Json:
    key, scope = secret["key"].required(), secret["scope"].text("environment")
    scope = "environment" if scope == "component" else scope
    if scope not in secrets:
        raise secret["scope"].error("should be org, team, environment or component")
    secret.note(f"copy its value from CloudKnit to the key {key} of the Secret {secrets[scope]}.")
    return {"name": secret["name"].required(), "key": key, "scope": scope}


def _read_outputs(component: Json, components: dict[str, Json]) -> set[str]:
    """What it depends on. An output that it reads is declared, if it was not."""
    needs = set(component.get("dependsOn", ()))
    for variable in component.get("variables", ()):
        if found := _OUTPUT.fullmatch(variable.get("valueFrom", "")):
            needs.add(found[2])
            outputs = components[found[2]].setdefault("outputs", [])
            if all(output["name"] != found[3] for output in outputs):
                outputs.append({"name": found[3]})
    return needs


CLOUDKNIT = Importer(
    "CloudKnit",
    r"stable\.(cloudknit|compuzest)\.(io|com)/v",
    lambda document: is_kind(document, r"stable\.(cloudknit|compuzest)\.(io|com)", "Environment"),
    _convert,
    {
        "cronSchedule": "left out. Set driftInterval for a plan at regular times.",
        "workspace": "left out. Each Environment has a state of its own.",
        "description": "left out. Put it in an annotation.",
        "zlocals.type": "",
    },
)
