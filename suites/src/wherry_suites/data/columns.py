"""Finds which column of a table plays which role."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from wherry.errors import UserError

from .table import Table, listing, normal_name

Columns = Mapping[str, str | None]  # the column that is chosen for each role

_ROW_NUMBERS = {"", "#", "id", "idx", "index", "row", "unnamed:_0"}


class Role(NamedTuple):
    name: str  # as in --NAME-column
    usual_names: frozenset[str]
    optional: bool = False

    @classmethod
    def of(cls, name: str, usual_names: str, optional: bool = False) -> Role:
        return cls(name, frozenset(usual_names.split()), optional)


def expected_names(roles: list[Role], *chosen: Columns | None) -> set[str]:
    names = {normal_name(name) for choice in chosen for name in (choice or {}).values() if name}
    return names.union(*(role.usual_names for role in roles))


def find_columns(
    table: Table, roles: list[Role], given: Columns, before: Mapping[str, str] | None = None
) -> dict[str, str]:
    """A role takes the column given for it, or the one it had `before`, or the only one with a usual name.

    If that leaves one role and one column, they are paired too.
    """
    found: dict[str, str] = {}
    for role in roles:
        if name := given.get(role.name):
            column = table.column_named(name)
            if column is None:
                raise UserError(f"{table.source} has no column {name!r}; its columns are {listing(table.names)}")
            found[role.name] = column
        elif before and role.name in before and (column := table.column_named(before[role.name])) is not None:
            found[role.name] = column
    if len(set(found.values())) < len(found):
        raise UserError(
            f"one column cannot be both {' and '.join(found)}; the columns of {table.source} are {listing(table.names)}"
        )

    for role in roles:
        usual = [name for name in table.matching(role.usual_names) if name not in found.values()]
        if role.name not in found and usual and (len(usual) == 1 or role.optional):
            if len(usual) > 1:
                raise _unclear(table, [role.name])
            found[role.name] = usual[0]
    missing = [role.name for role in roles if role.name not in found and not role.optional]
    spare = [name for name in table.names if name not in found.values() and normal_name(name) not in _ROW_NUMBERS]
    # With no name recognised, the first line may be data and no header at all.
    if found and len(missing) == len(spare) == 1:
        return found | {missing[0]: spare[0]}
    if missing:
        raise _unclear(table, missing)
    return found


def _unclear(table: Table, roles: list[str]) -> UserError:
    return UserError(
        f"cannot tell which column of {table.source} holds the {' and which the '.join(roles)}; its columns are "
        f"{listing(table.names)}. Choose with {' and '.join(f'--{name}-column' for name in roles)}"
    )
