"""Schemas with many keys or many policies, and a plan with many subjects."""

from . import tables
from .calls import with_policies
from .model import Contender, Fate, Ratio, Start, Workload, scaled
from .tables import FREEZE, PURGE

_ROWS_EACH = 200
_STATUS = "SELECT * FROM retention.status"
_MOST_BYTES = 200_000_000


def _keyed(count, parents_of):
    """Half of the first table has expired, and takes along the same half of each of the others."""
    data = []
    for number in range(count):
        keys = [f"k{parent}" for parent in parents_of(number)]
        columns = "".join(f", {key} int REFERENCES t{key[1:]} ON DELETE CASCADE" for key in keys)
        data += [
            f"CREATE TABLE t{number} (id int PRIMARY KEY, at timestamptz{columns})",
            f"INSERT INTO t{number} SELECT n, {tables.clock('n', _ROWS_EACH)}{', n' * len(keys)}"
            f" FROM generate_series(1, {_ROWS_EACH}) n",
        ]
    return (*data, FREEZE)


def _many_keys(name, title, sizes, parents_of):
    """The larger of the two `sizes` has the goals, and the smaller shows how time grows."""
    contenders, keys = [], []
    for count in sizes:
        keys.append(sum(len(parents_of(number)) for number in range(count)))
        data, policy = _keyed(count, parents_of), tables.delete_policy("t0")
        held = (
            f"SELECT retention.set_subject('t{count - 1}', 'user', 'id')",
            "SELECT retention.place_hold('user', '2', 'case', 'legal')",
        )
        fates = tuple(Fate(f"t{number}", held="id = 2") for number in range(count))
        declared = Start(data, (*held, policy), fates)
        contenders += [
            Contender(f"declare, {keys[-1]} keys", Start(data, held), policy, "blind"),
            Contender(f"status, {keys[-1]} keys", declared, _STATUS, "call"),
            Contender(f"purge, {keys[-1]} keys", declared, PURGE),
        ]
    small, large = ([c.name for c in part] for part in (contenders[:3], contenders[3:]))
    # As everywhere, ten times the work may take twelve times as long.
    growth = round(1.2 * keys[1] / keys[0], 1)
    return Workload(
        name,
        title,
        tuple(contenders),
        (
            *(Ratio(f"{call}/memory", _MOST_BYTES, at_most=1) for call in large),
            *(Ratio(over, under, at_most=growth) for over, under in zip(large, small, strict=True)),
        ),
    )


def _subjects(rows):
    start = Start(
        (*tables.events(rows, payload="NULL::text"), FREEZE),
        (*tables.holds(min(2000, rows // 10), rows), tables.delete_policy()),
    )
    return start, "SELECT count(*) FROM retention.plan_subjects('events')", "call"


def workloads(scale):
    children, related, policies = (max(round(n * scale), 10) for n in (300, 25, 2000))
    rows = max(scaled(5_000_000, scale), 100)
    return [
        _many_keys(
            "many-children",
            "300 children of one table",
            (children // 10 + 1, children + 1),
            lambda number: [0] if number else [],
        ),
        _many_keys(
            "many-keys",
            "25 tables, each with a key to all earlier ones",
            (related // 3 + 1, related),
            range,
        ),
        Workload(
            "many-policies",
            "status with 2,000 policies",
            tuple(
                Contender(f"{count} policies", with_policies(100, count), _STATUS, "call")
                for count in (policies // 10, policies)
            ),
            (Ratio(f"{policies} policies", f"{policies // 10} policies", at_most=12),),
        ),
        Workload(
            "many-subjects",
            "plan_subjects with 2.5M subjects",
            (Contender("a tenth", *_subjects(rows // 10)), Contender("all", *_subjects(rows))),
            (Ratio("all", "a tenth", at_most=12), Ratio("all/memory", "a tenth/memory")),
        ),
    ]
