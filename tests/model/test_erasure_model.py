"""Erases subjects from random schemas, and checks that nothing changes without a rule's say.

ERASURE_MODEL_CASES sets the number of cases, and MODEL_SEED chooses other ones.
"""

import os
import random
from collections import Counter
from typing import NamedTuple

import psycopg
import pytest
from cases import Dice, draw_case
from database import Database
from erasing import erase, request
from reference import Judge, Subject
from scripts import name_of, set_up
from test_model import RESET, SEED, WITNESS, read_state, table_of

CASES = int(os.environ.get("ERASURE_MODEL_CASES", 12))
KIND = "user"
# What a random rule can run into, and a user would be told to write differently.
REFUSALS = ("referenced by other rows", "is NOT NULL", "has a rule already", "several subjects")


class Rule(NamedTuple):
    subject: Subject
    action: str
    columns: tuple


def names(subject, row, ids):
    value = row.get(subject.column)
    return subject.target.has(row) and value is not None and value in map(type(value), ids)


def declare_rules(db, case, dice):
    rules = {}
    for subject in (s for s in case.rules.all_subjects if s.kind == KIND):
        action = dice.pick(["delete"] * 4 + ["clear", "clear", "keep", None])
        columns = dice.pick([("payload",), ("payload", subject.column)]) * (action == "clear")
        spelling = case.tables[subject.target.table].spelling
        named = {
            "id": spelling.get(subject.column, subject.column),
            "columns": [spelling.get(column, column) for column in columns] or None,
            "reason": "model",
        }
        try:
            if action:
                db.select("set_erasure_rule", name_of(case, subject.target), KIND, action, **named)
                rules[subject.target, subject.column] = Rule(subject, action, columns)
        except psycopg.errors.InvalidParameterValue as error:
            assert any(refusal in str(error) for refusal in REFUSALS), error
    return list(rules.values())


def check_changes(case, rules, ids, after):
    """Each row that changed was named by a rule or hangs on a deleted one, and was free to."""
    before, judge = case.state, Judge(case.rules, case.state)

    def named_by(action):
        chosen = [rule for rule in rules if rule.action == action]
        return {n for n, row in before.items() if any(names(r.subject, row, ids) for r in chosen)}

    # A key to a requested id binds its rows even where the parent has none of its own left.
    doomed = judge.goes_with(named_by("delete"))
    gone = before.keys() - after.keys()
    assert gone <= doomed, "a row went by inference"
    assert not gone & (judge.covered | named_by("keep"))
    assert not any(map(judge.is_kept, gone))
    for n, row in after.items():
        written = {c for c in row if c != "written" and row[c] != before[n][c]}
        allowed = {c for rule in rules if names(rule.subject, before[n], ids) for c in rule.columns}
        for parent in doomed:
            links = (r for r, child in judge.children[parent] if child == n and r.effect == "reset")
            allowed.update(column for relation in links for column in relation.resets)
        assert written <= allowed, f"row {n} was overwritten by inference"
        if written:
            assert n not in judge.covered | named_by("keep")
            # Each change is judged by itself, and by the owners that the row then has.
            own = Judge(case.rules, {n: before[n]})
            assert not any(own.is_kept(n, [column]) for column in written)


def check_states(case, rules, states, after):
    """A request is done only if each row that is left was kept or cleared by its rule."""
    for subject_id, state in states.items():
        assert state != "waiting"
        if state == "blocked":
            assert case.rules.holds or case.rules.table_holds or case.rules.minimums
        if state != "done":
            continue
        for subject in (s for s in case.rules.all_subjects if s.kind == KIND):
            for row in (row for row in after.values() if names(subject, row, [subject_id])):
                own = [rule for rule in rules if names(rule.subject, row, [subject_id])]
                assert any(
                    rule.action == "keep"
                    or (rule.action == "clear" and all(row[c] is None for c in rule.columns))
                    for rule in own
                ), f"{row} is left"


def totals(case, lines):
    counts = Counter()
    for line in lines:
        how = "gone" if line.action in ("delete", "cascade") else "edited"
        counts[table_of(case, line.target), how] += line.affected
    return +counts


@pytest.fixture(scope="module")
def shared(cluster):

    with Database.created(cluster, "erasure_model") as db:
        db.execute(WITNESS)
        yield db


def drawn(number):
    chance = random.Random(f"{SEED}/{number}")
    while True:
        case = draw_case(chance)
        if any(subject.kind == KIND for subject in case.rules.subjects):
            return case, Dice(chance)


@pytest.mark.parametrize("number", range(CASES))
def test_an_erasure_changes_only_what_its_rules_and_its_plan_say(shared, number):
    db, (case, dice) = shared, drawn(number)
    db.execute(f"DELETE FROM retention._erasure; DELETE FROM retention._erasure_rule; {RESET}")
    script = ";\n".join(set_up(case))
    db.execute(script)
    rules, ids = declare_rules(db, case, dice), dice.pick([["3"], ["1"], ["2", "4"]])
    print(script, *rules, ids, case.batch_size, sep="\n")
    plan = db.select("plan_erasures", KIND, ids)
    requests = {subject_id: request(db, subject_id) for subject_id in ids}
    erase(db, batch_size=case.batch_size)
    after = read_state(case, db.value("SELECT current_state()"))
    print(*plan, *db.rows("SELECT policy, target, action, affected FROM retention.audit"), sep="\n")

    check_changes(case, rules, ids, after)
    state_of = dict(db.rows("SELECT request_id, state FROM retention.erasures"))
    check_states(case, rules, {i: state_of[n] for i, n in requests.items()}, after)
    planned, audited = totals(case, plan), totals(case, db.rows("SELECT * FROM retention.audit"))
    gone = Counter((row["table"], "gone") for n, row in case.state.items() if n not in after)
    edited = Counter((row["table"], "edited") for row in after.values() if row["written"])
    assert gone == Counter({line: n for line, n in audited.items() if line[1] == "gone"})
    assert gone + edited <= planned, "more changed than the plan showed"
    # Where batches end decides whether a row is unset before it is deleted, or in two steps.
    if not case.batch_size:
        assert audited == planned
