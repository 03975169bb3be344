"""An env0.workflow.yml, whose environments become the components of one."""

import re

from reconciler.api.component import Component
from reconciler.api.objects import Json
from reconciler.importers import state
from reconciler.importers.conversion import Conversion, Importer
from reconciler.importers.fields import InputField
from reconciler.importers.naming import ComponentNames, dns_label
from reconciler.importers.ordering import listed_order
from reconciler.importers.repositories import git_address, home_of, inner_path
from reconciler.importers.shaping import checked, present

_FILE = r"env0\.workflow\.ya?ml"
_TYPES = {"terraform": "terraform", "opentofu": "terraform", "k8s": "manifests", "helm": "manifests"}


def _convert(document: InputField, conversion: Conversion) -> None:
    folder, listed = document.reading.file.parent, document["environments"]
    if not (environments := listed.entries()):
        raise listed.error("missing")
    metadata = conversion.environment_metadata({"name": folder.resolve().name}, document)
    names = ComponentNames(list(environments.items()))
    components = [
        checked(Component, _component(names[key], environment, names), environment)
        for key, environment in environments.items()
    ]
    listed_order({component["name"]: component.get("dependsOn", ()) for component in components}, listed)
    listed.note(f"{state.moving_advice('env0')} Add its variables, and import each folder that has an env0.yml.")
    lacks_source = any("source" not in component for component in components)
    source = home_of(folder, conversion.options, document)[0] if lacks_source else None
    conversion.add_environment(metadata, present(source=source, components=components), document)


def _component(name: str, given: InputField, names: ComponentNames) -> Json:
    vcs, approval = given["vcs"], given["requiresApproval"].flag()
    if vcs:
        if (kind := _TYPES.get(vcs["type"].text("terraform"))) is None:
            raise vcs["type"].error(f"only {', '.join(_TYPES)} can be imported. Make a script of any other")
        source = present(repo=git_address(vcs["repository"]), ref=vcs["revision"].text())
        files = {"type": kind, "source": source, "path": inner_path(vcs["path"].text())}
    else:
        files = {"type": "terraform", "path": dns_label(given["templateName"].required())}
        given["templateName"].note("only env0 knows where this template is. Set the component's type, source and path.")
    needs = [names.referred_to(need.text(), need) for need in given["needs"].items()]
    return {"name": name} | files | present(dependsOn=needs, autoApprove=None if approval is None else not approval)


ENV0_WORKFLOW = Importer(
    "env0",
    rf"\A{_FILE}\n",
    lambda document: bool(re.fullmatch(_FILE, document.reading.file.name)),
    _convert,
    {
        "name": "",
        "workspace": "",
        "(terraform|opentofu)Version": "left out. Set a runnerImage that has this version.",
        "disabled": "left out, so the component is deployed. Remove it, or skip it with selectiveReconcile.",
        "settings": "left out. A component that leaves the list is destroyed, unless it has destroyProtection.",
    },
)
