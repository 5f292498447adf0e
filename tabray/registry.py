"""The variants of one extension point, such as the losses, by the names that users write."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TypeVar

from tabray.errors import InputError, suggestion

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """Maps names to `"module:attribute"`. A variant is imported when it is first asked for."""

    def __init__(self, **addresses: str) -> None:
        self._addresses, self._loaded = addresses, dict[str, T]()

    def check(self, name: str, setting: str) -> None:
        """Refuses an unknown name as the value of that flag or setting."""
        if name not in self:
            raise InputError(
                f"{setting} is {name!r:.80}, but must be one of {', '.join(self)}."
                + suggestion(name, self)
            )

    def __getitem__(self, name: str) -> T:
        if name not in self._loaded:
            self._loaded[name] = resolve_name(self._addresses[name])
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._addresses

    def __iter__(self) -> Iterator[str]:
        return iter(self._addresses)

    def __len__(self) -> int:
        return len(self._addresses)
