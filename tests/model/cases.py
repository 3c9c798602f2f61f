"""Random schemas, rows, policies and holds, drawn from one source of choices."""

from dataclasses import dataclass, field

from reference import Minimum, Place, Policy, Relation, Rules, Subject

ODD_NAMES = ["Or.der", 'a "b" c', "it's", "100%s", "таблица", "select", "t", "$1 {x}", "a\\b", "p"]
KEY_ACTIONS = (
    ["CASCADE"] * 8
    + ["SET NULL"] * 4
    + [None]
    + ["SET DEFAULT", "SET DEFAULT", "RESTRICT", None, None]
    + ["NO ACTION"] * 4
)
KEY_LINKS = [None] * 12 + ["delete", "delete", "protect", "set_null"]
AGES = [500] * 6 + [50] * 4 + [5] * 2 + [None, "epoch", "-infinity"]
IDS = range(1, 6)


@dataclass
class Table:
    name: str
    shape: str  # plain, partitioned or inherited: the last two have the parts 0 and 1
    has_default: bool  # whether part 1 is the DEFAULT partition
    keyed: bool
    clock_type: str
    indexed: list
    spelling: dict  # the columns that have an odd name in the database
    references: list = field(default_factory=list)
    not_null: dict = field(default_factory=dict)  # reference -> where it is required

    @property
    def required(self):
        return {"id", "part", *self.not_null}


@dataclass
class Case:
    tables: dict
    rules: Rules
    state: dict
    released: list
    batch_size: int | None
    analyzed: bool
    asked_about: list


class Dice:
    """The first option is always the plainest, which is where a failing case shrinks to."""

    def __init__(self, random):
        self.random = random
        self._loaded = {}

    def pick(self, options):
        return options[self.random.randint(0, len(options) - 1)]

    def loaded(self, *options):
        """Half of all cases keep to a few options, which lets rare ones meet."""
        if options not in self._loaded:
            few = self.one_in(2)
            self._loaded[options] = [self.pick(options) for _ in range(2)] if few else options
        return self.pick(self._loaded[options])

    def one_in(self, sides):
        return self.random.randint(1, sides) == sides

    def times(self, *counts):
        return range(self.pick(counts))

    def place(self, table):
        if table.shape != "plain" and self.loaded(False, False, True):
            return Place(table.name, self.pick([0, 1]) if table.shape == "partitioned" else 1)
        return Place(table.name)


def _table(dice, number):
    odd = dice.one_in(3)
    columns = ["id", "at", "usr", "grp", "ord", "payload", "ref0", "ref1"]
    names = ODD_NAMES[dice.pick(range(3)) :]
    return Table(
        name=f"{dice.pick(ODD_NAMES) if odd else 'table'}{number}",
        shape=dice.loaded(*["plain"] * 4, "partitioned", "partitioned", "inherited"),
        has_default=dice.one_in(2),
        keyed=not dice.one_in(6),
        clock_type=dice.pick(["timestamptz"] * 3 + ["timestamp", "date", "bigint"]),
        indexed=[column for column in ("at", "grp") if dice.one_in(2)],
        spelling=dict(zip(columns, names, strict=False)) if odd else {},
    )


def _key_place(dice, table):
    """A key on an inherited table binds only the rows of that table itself."""
    place = dice.place(table)
    return Place(table.name, 0) if table.shape == "inherited" and place.part is None else place


def _relation(dice, tables, number):
    ends = [dice.pick(tables), dice.pick(tables)]
    if number + 1 < len(tables) and not dice.one_in(6):
        ends = [dice.pick(tables[: number + 1]), tables[number + 1]]
    parent, child = ends
    action = dice.loaded(*KEY_ACTIONS) if parent.keyed else None
    place = _key_place if action else Dice.place
    column = dice.pick([None] * 8 + ["grp", "usr", "alt", "id", *child.references])
    if column is None:
        column = f"ref{len(child.references)}"
        child.references.append(column)
        if dice.one_in(3):
            child.not_null[column] = dice.place(child)
    relation = Relation(
        name=f"key {number}",
        parent=place(dice, parent),
        child=place(dice, child),
        columns={column: dice.pick(["id"] * 4 + ["alt"])},
        on_delete=action,
        link=dice.loaded(*KEY_LINKS) if action else dice.pick(["delete"] * 3 + ["protect"]),
        deferred=dice.one_in(3),
    )
    if parent is child and parent.shape == "partitioned" and relation.child.part is None:
        relation.parent = relation.child  # PostgreSQL refuses a key to the table's own partition.
    if (action and parent.shape == "partitioned") or dice.one_in(5):
        relation.columns["part"] = "part"
    relation.resets = tuple(relation.columns) if dice.one_in(8) else (column,)
    relation.holds = not (relation.link and dice.one_in(5))
    return relation


def _referenced(relations, table):
    keys = [r for r in relations if r.on_delete and r.parent.table == table]
    return {column for key in keys for column in key.columns.values()}


def _policy(dice, tables, relations, number):
    table = tables[0] if number == 0 and not dice.one_in(3) else dice.pick(tables)
    policy = Policy(
        name=f"{dice.pick(['z', 'a', 'It’s %'])}{number}",  # noqa: RUF001
        target=dice.place(table),
        days=dice.pick([10, 10, 100]),
        only_live=dice.one_in(4),
    )
    if table.shape == "partitioned" and dice.loaded(False, False, True):
        return Policy(f"rotate {table.name}", Place(table.name), policy.days, rotates=True)
    if around := [r for r in relations if table.name in (r.parent.table, r.child.table)]:
        policy.only_without = dice.pick(around) if dice.loaded(*[False] * 5, True) else None
    shape = dice.loaded(*["delete"] * 4, "group", "group", "newest", "newest", "clear")
    columns = (dice.pick(["grp", *table.references]), *(["part"] if dice.one_in(4) else []))
    if shape == "group":
        policy.group_by = columns
    elif shape == "newest":
        policy.keep_newest, policy.per = dice.pick([1, 1, 2]), dice.pick([columns] * 3 + [()])
        policy.days = dice.pick([None, policy.days])
    else:
        policy.row_keep = dice.one_in(6)
    if shape == "clear":
        policy.clears = {"payload": dice.pick([None, 0])}
        extra = dice.pick([None, None, "usr", "ord", *table.references])
        if extra and extra not in table.required | _referenced(relations, table.name):
            policy.clears[extra] = None
        policy.stamps = dice.one_in(2)
    return policy


def _rows(dice, table):
    parts = dice.pick([[0], [0, 1]]) if table.shape == "plain" else [0, 1]
    shift = dice.pick(IDS)
    # A plain table's key is its id alone. Elsewhere the parts share ids, and so do ctids.
    for key, part in [(key, part) for key in IDS for part in parts]:
        if dice.one_in(10) or (table.shape == "plain" and part != key % len(parts)):
            continue
        age = dice.pick(AGES) if dice.loaded(False, True) else AGES[0]
        yield {
            "table": table.name,
            "id": key,
            "part": part,
            "alt": None if dice.one_in(6) else (key + shift) % len(IDS) + 1,
            "at": "epoch" if age == "-infinity" and table.clock_type == "bigint" else age,
            "live": dice.pick([True] * 5 + [False, None]),
            "wish": dice.pick([None, 1, 20, 1000]),
            "usr": dice.pick([*IDS, None]),
            "who": dice.pick(["3", "4", "5", "2", "1", "01", None]),
            "grp": dice.pick([1, 2, 3, 1, 2, 3, None]),
            # With no key to break a tie, either row might stay.
            "ord": dice.pick([1, 2, 3, 1, 2, 3, None]) if table.keyed else key * 2 + part,
            "payload": dice.pick([7, 7, 7, 0, None]),
            "stamp": None,
            "written": False,
            **{
                column: dice.pick([*IDS] if column in table.not_null else [*IDS, None])
                for column in table.references
            },
        }


def _mend_keys(rows, tables, relations):
    """Empty, or else leave out, what a foreign key would refuse."""
    while dangling := [
        (key, row)
        for key in relations
        for row in rows
        if key.on_delete
        and key.child.has(row)
        and all(row[column] is not None for column in key.columns)
        and not any(key.joins(parent, row) for parent in rows)
    ]:
        key, row = dangling[0]
        column = next(iter(key.columns))
        if column in tables[row["table"]].required:
            rows.remove(row)
        else:
            row[column] = None
    return rows


def _settle_resets(dice, key, child, relations, rows):
    """Give the key a default if a parent has that value, and say if it could be carried out."""
    (column, referenced), *more = key.columns.items()
    sharers = [r for r in relations if r.child.table == child.name and column in r.columns]
    if key.on_delete == "SET DEFAULT" and column in child.references and not more + sharers[1:]:
        key.default = dice.pick([None, *(row[referenced] for row in rows if key.parent.has(row))])
    # A key to a table does not refer to the rows of its heir, nor the other way round.
    near = [r for r in relations if child.shape != "inherited" or r.parent.overlaps(key.child)]
    fixed = {"id", "part", *_referenced(near, child.name)}
    for name, place in child.not_null.items():
        if not key.default and (key.child.part is None or place.part in (None, key.child.part)):
            fixed.add(name)
    key.can_reset = fixed.isdisjoint(key.resets)
    key.required = all(
        name in ("id", "part") or _is_required_in(child, name, key.child) for name in key.columns
    )
    if key.link == "set_null":
        # Such a link unsets all that it can, and is refused if that is nothing.
        resets = key.resets if key.on_delete == "SET NULL" else (column,)
        if key.default or not fixed.isdisjoint(resets):
            key.link, key.holds = None, True
        else:
            key.resets = resets


def _is_required_in(table, column, place):
    required = table.not_null.get(column)
    return required is not None and required.part in (None, place.part)


def _subjects(dice, tables):
    return [
        Subject(dice.place(table), dice.pick(["user", "user", "org"]), column, not dice.one_in(6))
        for table in tables
        for column in dice.pick(
            [[], ["usr"], ["usr"], ["who"], ["usr", "who"], ["who", "id"], ["id"]]
        )
    ]


def _minimum(dice, table):
    return Minimum(
        target=dice.place(table),
        days=dice.pick([20, 200, 1000]),
        only_live=not dice.one_in(3),
        clearable=dice.pick([(), ("payload",), ("payload", "usr", *table.references)]),
        children=not dice.one_in(3),
    )


def _avoid_mixed_cycles(relations):
    """Where cascading keys and links without a key form one cycle, a purge errs towards keeping
    a shared child, and the reference cannot say which."""

    def below(table):
        found = [table]
        for parent in found:
            children = {r.child.table for r in deleting if r.parent.table == parent}
            found += children - set(found)
        return found

    deleting = [r for r in relations if r.link == "delete" or r.on_delete == "CASCADE"]
    cyclic = [r for r in deleting if r.parent.table in below(r.child.table)]
    if any(relation.on_delete for relation in cyclic):
        for relation in cyclic:
            relation.link = relation.link if relation.on_delete else "protect"


def draw_case(random):
    dice = Dice(random)
    tables = [_table(dice, number) for number in dice.times(1, 2, 2, 2, 3, 3, 3, 4)]
    by_name = {table.name: table for table in tables}
    relations = [
        _relation(dice, tables, n) for n in range(len(tables) + dice.pick([-1, 0, 0, 1, 2]))
    ]
    # Two tables have at most one link with a match.
    relations = list(
        {r.name if r.on_delete else (r.parent, r.child): r for r in relations}.values()
    )
    _avoid_mixed_cycles(relations)
    policies = [_policy(dice, tables, relations, n) for n in dice.times(1, 1, 2, 2, 3)]
    policies = list({policy.name: policy for policy in policies}.values())
    subjects = _subjects(dice, tables)
    holds = [
        (dice.pick(subjects).kind, dice.pick(["1", "2", "01", "5"]))
        for _ in (dice.times(0, 0, 1, 1, 2) if subjects else ())
    ]
    table_holds = [dice.place(dice.pick(tables))] if dice.one_in(12) else []
    rows = _mend_keys([row for table in tables for row in _rows(dice, table)], by_name, relations)
    for key in relations:
        _settle_resets(dice, key, by_name[key.child.table], relations, rows)
    minimums = [_minimum(dice, dice.pick(tables)) for _ in dice.times(0, 0, 0, 1, 1, 2)]
    inherited = frozenset(table.name for table in tables if table.shape == "inherited")
    return Case(
        tables=by_name,
        rules=Rules(relations, policies, subjects, holds, table_holds, inherited, minimums),
        state=dict(enumerate(rows)),
        released=[(subjects[0].kind, "2")] if subjects and dice.one_in(6) else [],
        batch_size=dice.pick([None, None, 1, 2, 3]),
        analyzed=dice.one_in(3),
        asked_about=[dice.pick(range(len(rows))) for _ in dice.times(0, 1, 2) if rows],
    )
