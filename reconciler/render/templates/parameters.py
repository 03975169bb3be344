"""What `${NAME}` stands for: an instance's parameters, checked against the Template's, and the built-in names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from pydantic_core import SchemaError, SchemaValidator, core_schema

from reconciler.api.instance import InstanceParameter
from reconciler.api.objects import Json, annotations_of, labels_of
from reconciler.api.template import TemplateParameter
from reconciler.errors import InvalidInputError, ReconcilerError, did_you_mean, raise_any

METADATA = "namespace.metadata."
_LABELS, ANNOTATIONS = f"{METADATA}labels.", f"{METADATA}annotations."


class ParameterError(InvalidInputError):
    reason = "InvalidParameter"


@dataclass(frozen=True, slots=True)
class Namespace:
    name: str
    uid: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, live: Json | None) -> Self | None:
        """One that is terminating is as good as gone."""
        if live is None or "deletionTimestamp" in live["metadata"]:
            return None
        return cls(live["metadata"]["name"], live["metadata"]["uid"], labels_of(live), annotations_of(live))


@dataclass(frozen=True)
class ParameterValues:
    parameters: Mapping[str, str]
    namespace: Namespace
    tenant_label: str | None = None
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    def but(self, stand_ins: Mapping[str, str]) -> Self:
        return replace(self, stand_ins=stand_ins)

    def get(self, name: str) -> str | None:
        """None for a name that is not ours. A label or annotation that the namespace lacks is empty."""
        if name in self.stand_ins:
            return self.stand_ins[name]
        if name == "namespace":
            return self.namespace.name
        if name == "tenant":
            return self.namespace.labels.get(self.tenant_label or "", "")
        for prefix, entries in ((_LABELS, self.namespace.labels), (ANNOTATIONS, self.namespace.annotations)):
            if name.startswith(prefix):
                return entries.get(name.removeprefix(prefix), "")
        return self.parameters.get(name)


def resolved(declared: list[TemplateParameter], passed: list[InstanceParameter], place: str) -> dict[str, str]:
    """No message quotes a value, which may be on its way into a Secret."""
    given = {parameter.name: parameter.value for parameter in passed}
    raise_any(_faults(declared, given, place))
    return {parameter.name: given.get(parameter.name, parameter.value) for parameter in declared}


def _faults(declared: list[TemplateParameter], given: dict[str, str], place: str) -> Iterator[ReconcilerError]:
    names = [parameter.name for parameter in declared]
    for name in given:
        if name not in names:
            yield ParameterError(f"it declares no parameter {name}.{did_you_mean(name, names)}", place=place)
    for parameter in declared:
        name, value = parameter.name, given.get(parameter.name, parameter.value)
        if parameter.required and not given.get(name):
            yield ParameterError(f"the parameter {name} is required. Pass it in spec.parameters.", place=place)
        elif parameter.validation and (value or name in given) and not _matches(parameter, value, place):
            whose = "value" if name in given else "default"
            yield ParameterError(
                f"the {whose} of the parameter {name} does not match {parameter.validation}", place=place
            )


def _matches(parameter: TemplateParameter, value: str, place: str) -> bool:
    """Rust's engine takes linear time, like Go's. With Python's, one value could hold the daemon for years."""
    try:
        validator = SchemaValidator(core_schema.str_schema(pattern=parameter.validation, regex_engine="rust-regex"))
    except SchemaError as error:
        cause = str(error).rpartition("rror: ")[2].strip()
        message = f"the validation of the parameter {parameter.name} is no regular expression: {cause}"
        raise InvalidInputError(message, place=place) from None
    return validator.isinstance_python(value)
