"""Messages that keep the arguments they name as fields, so that each interface can use its own words."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Field(NamedTuple):
    """An argument that a message names, and its value if the message gives one.

    In Python it reads ``name`` or ``name=value``, unless `text` gives other words.
    """

    name: str
    value: Any = ...
    text: str = ""

    def __str__(self) -> str:
        return self.text or (self.name if self.value is ... else f"{self.name}={self.value!r}")


class Message(str):
    """The text of an error, a warning or a note, joined from text, fields and other messages.

    Examples
    --------
    >>> message = Message("EM had not converged. Raise ", Field("max_iter"), ".")
    >>> print(message)
    EM had not converged. Raise max_iter.
    >>> print(message.worded(lambda field: "--max-iter"))
    EM had not converged. Raise --max-iter.
    """

    parts: tuple[str | Field, ...]

    def __new__(cls, *parts: str | Field | Exception) -> "Message":
        flat = tuple(leaf for part in parts for leaf in _leaves(part))
        message = super().__new__(cls, "".join(map(str, flat)))
        message.parts = flat
        return message

    def worded(self, spell: Callable[[Field], str | Field]) -> "Message":
        """The message with each field replaced by what `spell` gives for it."""
        return Message(*(spell(part) if isinstance(part, Field) else part for part in self.parts))


def _leaves(part: str | Field | Exception) -> Iterator[str | Field]:
    if isinstance(part, Exception):
        part = part.args[0] if part.args and isinstance(part.args[0], Message) else str(part)
    yield from part.parts if isinstance(part, Message) else [part]
