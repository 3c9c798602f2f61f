"""From patterns to an entry for each tenant, and back."""

import json
from collections import Counter

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.policy_file.patterns import Pattern, filled, pattern_of, template
from pg_retention.policy_file.sections import PATTERN, POLICY, SECTIONS, Declarations, Section
from pg_retention.policy_file.stored import Stored
from pg_retention.server import Row


def expanded(stored: Stored, declared: Declarations) -> Declarations:
    """Replace each pattern by its tenants' entries, and add a record of it for doctor."""
    result: Declarations = {PATTERN.key: []}
    of_policies = [pattern_of(POLICY, keys) for keys in declared.get(POLICY.key, ())]
    expected = {pattern.schemas_like for pattern in of_policies if pattern}
    for key, entries in declared.items():
        section, result[key] = SECTIONS[key], []
        patterns = [pattern_of(section, keys) for keys in entries]
        # A tenant's own entry takes the place of the pattern's.
        own = {
            stored.identity(section, keys)
            for keys, pattern in zip(entries, patterns, strict=True)
            if any(patterns) and not pattern
        }
        made_by: dict[tuple[object, ...], str] = {}
        for keys, pattern in zip(entries, patterns, strict=True):
            if not pattern:
                result[key].append(keys)
                continue
            schemas = _tenants(stored, section.about(keys), pattern, expected)
            result[PATTERN.key].append(_record(stored, section, keys, pattern, schemas))
            for entry in (filled(section, keys, schema) for schema in schemas):
                if (identity := stored.identity(section, entry)) in own:
                    continue
                if identity in made_by:
                    raise Failure(
                        f"{made_by[identity]} and {section.about(keys)}"
                        f" both declare {section.about(entry)}"
                    )
                made_by[identity] = section.about(keys)
                result[key].append(entry)
    return result


def _tenants(stored: Stored, about: str, pattern: Pattern, expected: set[str]) -> list[str]:
    """A misspelt pattern would leave rows without their subject or link, so it is an error."""
    server, like = stored.server, pattern.schemas_like
    schemas: list[str] = server.result("matching_schemas", like, pattern.tables)
    if schemas:
        return schemas
    if server.result("matching_schemas", like):
        tables = " and ".join(pattern.tables)
        raise Failure(f"{about}: no schema that matches {pattern.written} has {tables}")
    if like not in expected:
        raise Failure(f"{about}: no schema matches {pattern.written}")
    # A database may have no tenants yet, and then these policies remove nothing.
    output.warn(f"{about}: no schema matches {pattern.written}")
    return []


def _record(
    stored: Stored, section: Section, keys: Row, pattern: Pattern, schemas: list[str]
) -> Row:
    whole = {key: value for key, value in keys.items() if key != "approval"}
    return {
        "object": section.key,
        "name": section.name_of(keys),
        "schemas_like": pattern.schemas_like,
        "tables": pattern.tables,
        "shared": sorted(stored.respelled(section, {k: keys[k]})[k] for k in pattern.shared_keys),
        # With no tenant, there is no declaration to read the other keys from.
        "template": template(section, whole) if schemas else whole,
        "schemas": schemas,
    }


def folded(stored: Stored, declared: Declarations) -> Declarations:
    """Put each recorded pattern in the place of the entries that still agree with it."""
    result = {key: list(entries) for key, entries in declared.items() if key != PATTERN.key}
    for record in declared.get(PATTERN.key, ()):
        section = SECTIONS[record["object"]]
        result[section.key] = _fold(stored, section, result.get(section.key, []), record)
    return result


def _fold(stored: Stored, section: Section, entries: list[Row], record: Row) -> list[Row]:
    shared: Row = record["template"]
    if not record["schemas"]:
        return [*entries, shared]
    present = stored.server.value("SELECT array_agg(nspname::text) FROM pg_catalog.pg_namespace")
    places = {
        stored.identity(section, keys): place
        for place, keys in enumerate(entries)
        if not pattern_of(section, keys)
    }
    rests: dict[int, str] = {}
    dropped = set()
    for schema in record["schemas"]:
        wanted = filled(section, shared, schema)
        place = places.get(stored.identity(section, wanted))
        if schema not in present:
            dropped.add(place)
        elif place is None:
            # The pattern would bring back what somebody has dropped.
            return entries
        elif _agree(stored.respelled(section, wanted), stored.respelled(section, entries[place])):
            rests[place] = json.dumps({k: v for k, v in entries[place].items() if k not in shared})
    # The tenants that differ from most keep an entry of their own.
    usual = Counter(rests.values()).most_common(1)[0][0] if rests else None
    covered = [place for place, rest in rests.items() if rest == usual]
    return [
        keys | shared if place in covered else keys
        for place, keys in enumerate(entries)
        if place not in dropped and (place not in covered or place == min(covered))
    ]


def _agree(wanted: Row, entry: Row) -> bool:
    return all(entry.get(key) == value for key, value in wanted.items())
