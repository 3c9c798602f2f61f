"""What a NamedTuple becomes in the planner's bytecode. No source imports this.

`namedtuple` compiles a constructor for each record, which every new connection would wait for.
The builder compiles it instead, and the rest of a record follows from that constructor.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter


class Record(tuple[object, ...]):
    __slots__ = ()
    _fields: tuple[str, ...]
    _field_defaults: dict[str, object]

    def __init_subclass__(cls) -> None:
        code, defaults = cls.__new__.__code__, cls.__new__.__defaults__ or ()
        cls._fields = fields = code.co_varnames[1 : code.co_argcount]
        cls._field_defaults = dict(zip(fields[len(fields) - len(defaults) :], defaults))
        for place, name in enumerate(fields):
            setattr(cls, name, property(itemgetter(place)))

    @classmethod
    def _make(cls, values: Iterable[object]) -> Record:
        return cls(*values)  # type: ignore[arg-type]

    def _replace(self, /, **changes: object) -> Record:
        changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise ValueError(f"{type(self).__name__} has no field {', '.join(changes)}")
        return changed
