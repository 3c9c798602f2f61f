"""The SQL calls that bring a database to a file's declarations, in an order that works."""

from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from pg_retention.errors import Failure
from pg_retention.policy_file.declarations import Declarations, current, policy_function
from pg_retention.server import Row, Server


@dataclass(frozen=True)
class Request:
    declared: Declarations
    approval: str | None = None
    drop_missing: bool = False
    enabled: bool | None = None


@dataclass(frozen=True)
class Call:
    about: str
    function: str
    arguments: Row


def name_of(kind: str, keys: Row) -> str:
    """Name a subject or a link, which have no names of their own."""
    if kind == "subject":
        return f"{keys['kind']} of {keys['target']} ({keys['id']})"
    through = keys.get("foreign_key") or keys.get("match")
    return f"{keys['parent']} to {keys['child']}" + (f" ({through})" if through else "")


def missing(server: Server, declared: Declarations) -> Declarations:
    """Return the subjects, links and policies that the database has and the file lacks."""

    def table(name: str) -> str:
        query = "SELECT (pg_identify_object('pg_class'::regclass, to_regclass(%s), 0)).identity"
        return server.value(query, name) or name

    def subject(keys: Row) -> object:
        return table(keys["target"]), keys["kind"].strip().lower(), keys["id"]

    def link(keys: Row) -> object:
        return table(keys["parent"]), table(keys["child"]), keys.get("foreign_key"), "match" in keys

    stored = current(server)
    subjects, links = set(map(subject, declared.subjects)), set(map(link, declared.links))
    return Declarations(
        subjects=[keys for keys in stored.subjects if subject(keys) not in subjects],
        links=[keys for keys in stored.links if link(keys) not in links],
        policies={n: keys for n, keys in stored.policies.items() if n not in declared.policies},
    )


def calls(server: Server, request: Request) -> Iterator[Call]:
    """Make each call before asking for the next, since what to drop depends on earlier ones."""
    declared = request.declared

    def approved(keys: Row) -> Row:
        return keys | {"approval": request.approval or keys.get("approval")}

    def unwanted() -> Declarations:
        return missing(server, declared) if request.drop_missing else Declarations()

    def subjects() -> Iterator[Call]:
        for keys in declared.subjects:
            yield Call(f"subject {name_of('subject', keys)}", "set_subject", keys)

    def links() -> Iterator[Call]:
        for keys in declared.links:
            yield Call(f"link {name_of('link', keys)}", "set_link", approved(keys))

    def policy_drops(policies: dict[str, Row]) -> Iterator[Call]:
        for name in reversed(_followed_first(policies)):
            yield Call(f"policy {name}", "drop_policy", approved({"name": name}))

    if declared.settings:
        yield Call("settings", "configure", approved(declared.settings))
    yield from subjects()
    yield from links()
    # A table has room for one partition policy, so an old one must make way.
    yield from policy_drops(
        {n: k for n, k in unwanted().policies.items() if k["type"] == "partition"}
    )
    for name in _followed_first(declared.policies):
        keys = {"name": name, **declared.policies[name]}
        yield Call(f"policy {name}", policy_function(keys.pop("type")), approved(keys))
    if request.enabled is not None:
        yield Call("the switch", "set_enabled", {"enabled": request.enabled})

    # The other drops come last, when whatever takes their place is there.
    rest = unwanted()
    yield from policy_drops(rest.policies)
    for parent, child in dict.fromkeys((keys["parent"], keys["child"]) for keys in rest.links):
        pair = {"parent": parent, "child": child}
        yield Call(f"link {name_of('link', pair)}", "drop_link", approved(pair))
    for keys in rest.subjects:
        yield Call(f"subject {name_of('subject', keys)}", "drop_subject", keys | {"audit": None})
    # drop_link takes every link between two tables, and a subject may be spelled in two ways.
    if rest.links or rest.subjects:
        yield from subjects()
        yield from links()


def _followed_first(policies: dict[str, Row]) -> list[str]:
    """Order the policies so that each comes after those that its keep_as_long_as names."""
    followed = {name: keys.get("keep_as_long_as", ()) for name, keys in policies.items()}
    try:
        return [name for name in TopologicalSorter(followed).static_order() if name in policies]
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise Failure(f"keep_as_long_as goes round in a circle: {circle}") from None
