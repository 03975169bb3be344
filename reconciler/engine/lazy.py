"""Maps for a Scope whose values are not all known, or not all wanted."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from reconciler.errors import InvalidInputError, ReconcilerError


class OutputPendingError(ReconcilerError):
    """An output cannot be read yet. What needs it gets a later plan."""

    def __init__(self, component: str, output: str, cause: str) -> None:
        super().__init__(f"waits for the output {component}.{output}: {cause}")
        self.component = component


class Lazy(Mapping[str, Any]):
    """Values that are worked out when they are first asked for, so that only a use makes a dependency."""

    def __init__(self, recipes: Mapping[str, Callable[[], Any]], inherited: Mapping[str, Any] | None = None) -> None:
        self._inherited = {} if inherited is None else inherited
        self._recipes, self._values, self._busy = recipes, dict[str, Any](), set[str]()

    def __getitem__(self, name: str) -> Any:
        if name not in self._recipes:
            return self._inherited[name]
        if name not in self._values:
            if name in self._busy:
                raise InvalidInputError(f"{name} is defined in terms of itself")
            self._busy.add(name)
            try:
                self._values[name] = self._recipes[name]()
            finally:
                self._busy.discard(name)
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._recipes or name in self._inherited

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys((*self._inherited, *self._recipes)))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Placeholders(dict[str, str]):
    """Has every name."""

    def __init__(self, form: str = "<{}>") -> None:
        self._form = form

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> str:
        return self._form.format(name)


class Awaited(dict[str, Any]):
    """The outputs of a run whose deploy has not ended. Those that it had before stand meanwhile."""

    def __init__(self, component: str, known: Mapping[str, Any]) -> None:
        super().__init__(known)
        self._component = component

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Any:
        raise OutputPendingError(self._component, name, f"{self._component} has not run yet")
