"""Purges random schemas, and checks every batch, its audit and the plan against the reference.

MODEL_CASES sets the number of cases, and MODEL_SEED chooses other ones.
"""

import os
from collections import Counter
from typing import NamedTuple

import pytest
from cases import draw_case
from hypothesis import HealthCheck, Phase, assume, event, given, note, seed, settings
from hypothesis import strategies as st
from reference import Judge, Place, Policy
from scripts import SCHEMA, name_of, set_up

CASES = int(os.environ.get("MODEL_CASES", 100))
SEED = int(os.environ.get("MODEL_SEED", 0))
# Shrinking a failing case takes minutes.
PHASES = list(Phase) if os.environ.get("MODEL_SHRINK") else [Phase.generate]
WHY_IT_STAYS = ["not_expired", "excluded", "cleared", "newest", "no_clock", "held"]

# The rows as each batch left them. A trigger on the tables themselves could change what is planned.
WITNESS = f"""
CREATE TABLE batches (step serial, xid xid8, audit_id uuid, state jsonb);
CREATE FUNCTION current_state() RETURNS jsonb LANGUAGE plpgsql AS $$ BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(n, columns), '{{}}') FROM {SCHEMA}.all_rows);
END $$;
CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.batches
    VALUES (DEFAULT, pg_current_xact_id(), new.audit_id, public.current_state());
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER witness AFTER INSERT ON retention._audit INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION witness();
SET jit = off
"""
RESET = f"""
SET LOCAL session_replication_role = replica;
DELETE FROM retention._policy; DELETE FROM retention._policy_state; DELETE FROM retention._history;
DELETE FROM retention._subject; DELETE FROM retention._link; DELETE FROM retention._hold;
DELETE FROM retention._minimum; DELETE FROM retention._audit; DELETE FROM batches;
DELETE FROM retention._covering_key;
SET LOCAL session_replication_role = origin;
DROP SCHEMA IF EXISTS {SCHEMA} CASCADE
"""


class Batch(NamedTuple):
    policy: Policy
    state: dict
    audit: list


def table_of(case, target):
    """The table that a printed name means, or is a part of."""
    name = target.removeprefix(f"{SCHEMA}.").strip('"').replace('""', '"')
    return name if name in case.tables else name[:-2]


def read_state(case, stored):
    state = {int(n): case.state[int(n)] | columns for n, columns in stored.items()}
    return {n: row | {"written": row != case.state[n]} for n, row in state.items()}


def read_batches(db, case):
    policies = {policy.name: policy for policy in case.rules.policies}
    batches = {}
    for row in db.rows("SELECT * FROM batches JOIN retention.audit USING (audit_id) ORDER BY step"):
        batch = Batch(policies[row.policy], read_state(case, row.state), [])
        batches.setdefault(row.xid, batch).audit.append(row)
    return list(batches.values())


def changes(policy, before, after):
    """Each row that differs, and how."""
    edit = "clear" if policy.clears else "set_null"
    return {n: edit if n in after else "gone" for n in before if before[n] != after.get(n)}


def kind_of(action):
    return "gone" if action in ("delete", "cascade", "drop_partition") else action


def check_batch(case, before, batch):
    """The batch took only rows that were free to go, with all that follows, and audited them."""
    judge = Judge(case.rules, before)
    changed = changes(batch.policy, before, batch.state)
    direct = {n for n, how in changed.items() if how != "set_null"}
    # Part of a group can only have gone through a delete link, which overrides its policy.
    taken = judge.free_together(batch.policy, direct)
    expected = judge.after(batch.policy, taken)
    assert changed == changes(batch.policy, before, expected), f"a batch of {batch.policy.name}"
    assert batch.state == expected

    def subject_of(row):
        subjects = [s for s in case.rules.all_subjects if s.target.table == row["table"]]
        if any(subject.target.part is not None for subject in subjects):
            return "any"  # Which one comes first depends on the table that the audit names.
        if len(subjects) > 1 and subjects[0] not in case.rules.subjects:
            return "any"  # The subjects that follow keys have no order that a user chose.
        if subjects and subjects[0].audit and row[subjects[0].column] is not None:
            return subjects[0].kind, str(row[subjects[0].column])
        return None

    really = Counter((before[n]["table"], how, subject_of(before[n])) for n, how in changed.items())
    audited = Counter()
    for row in batch.audit:
        key = table_of(case, row.target), kind_of(row.action)
        subject = row.subject_id and (row.subject_kind, row.subject_id)
        audited[*key, "any" if (*key, "any") in really else subject] += row.affected
    assert +audited == really


def check_plan(case, policy, before, plan, batches):
    """Unless it says that it is an estimate, the plan is what the reference and the purge do."""
    judge = Judge(case.rules, before)
    planned, audited, totals = Counter(), Counter(), Counter()
    for row in plan:
        planned[row.target, row.action] += row.affected
        totals[table_of(case, row.target), kind_of(row.action)] += row.affected
    for row in (row for batch in batches for row in batch.audit):
        audited[row.target, row.action] += row.affected
    assert +planned == +audited, f"the plan of {policy.name}"
    after = judge.after(policy, judge.with_verdict(policy, "goes"))
    expected = changes(policy, before, after)
    assert +totals == Counter((before[n]["table"], how) for n, how in expected.items())
    assert after == (batches[-1].state if batches else before)
    for verdict in ("held", "protected"):
        kept = judge.with_verdict(policy, verdict)
        assert sum(getattr(row, verdict) for row in plan) == len(kept), f"{verdict}: {policy.name}"
    assert sum(row.no_clock for row in plan) == len(judge.without_clock(policy)), policy.name


def check_explanations(db, case):
    """why() and hold_coverage() agree with the reference too."""
    judge = Judge(case.rules, case.state)
    for n in case.asked_about:
        answers = db.select("why", name_of(case, Place(case.state[n]["table"])), f"n = {n}")
        states = {row.policy: row.state for row in answers if row.action != "cascade"}
        for policy in case.rules.policies:
            if policy.target.has(case.state[n]):
                verdict, state = judge.verdict(policy, n), states[policy.name]
                # It also says "held" of a row that has yet to expire.
                allowed = (
                    WHY_IT_STAYS if verdict == "stays" else [verdict.replace("goes", "expired")]
                )
                if verdict == "protected" and n in judge.free_together(
                    policy, judge.rows_of(policy)
                ):
                    # why() follows only the rows that refer to this one directly, and so on.
                    allowed = ["expired", "protected"]
                assert state in allowed, f"row {n} is {state} under {policy.name}, and {verdict}"
    if len(case.rules.holds + case.rules.table_holds) == 1:
        hold = db.value("SELECT hold_id FROM retention.holds WHERE released_at IS NULL")
        covered = {
            row.target: row.covered for row in db.select("hold_coverage", hold) if row.covered
        }
        for table in case.tables:
            rows = [n for n in judge.covered if case.state[n]["table"] == table]
            # The count of a table includes that of its heir.
            counts = [count for name, count in covered.items() if table_of(case, name) == table]
            assert max(counts, default=0) == len(rows)


def check_case(db, case):
    """Return what the case turned out to exercise."""
    db.execute(RESET)
    db.execute(";\n".join(set_up(case)))
    plan = db.plan()
    assert all(row.affected is not None for row in plan), [row.note for row in plan]
    check_explanations(db, case)
    db.purge(batch_size=case.batch_size)
    batches = read_batches(db, case)

    order = list(dict.fromkeys(row.policy for row in plan))
    policies = sorted(case.rules.policies, key=lambda policy: order.index(policy.name))
    assert policies == sorted(policies, key=lambda policy: bool(policy.clears))
    # After each policy has had its turn, the run returns to those whose rows were freed meanwhile.
    places = [order.index(batch.policy.name) for batch in batches]
    first_return = next((n for n in range(1, len(places)) if places[n] < places[n - 1]), None)
    batches, later = batches[:first_return], batches[first_return:] if first_return else []
    estimated = {row.policy for row in plan if "estimate" in (row.note or "")}
    state, seen, ended = case.state, set(), {}
    for policy in policies:
        start, own = state, [batch for batch in batches if batch.policy is policy]
        for batch in own:
            check_batch(case, state, batch)
            state = batch.state
        ended[policy.name] = state
        free = [Judge(case.rules, s).with_verdict(policy, "goes") for s in (start, state)]
        # A row that the policy itself has edited may have moved behind its cursor.
        missed = {n for n in free[0] & free[1] if start[n] == state[n]}
        assert not missed, f"{policy.name} left rows that were free all along"
        rows = [row for row in plan if row.policy == policy.name]
        if policy.name in estimated:
            seen.add("an estimate")
        else:
            check_plan(case, policy, start, rows, own)
        seen |= {row.action for row in rows if row.affected}
        seen |= {why for why in ("held", "protected") for row in rows if getattr(row, why)}
    for batch in later:
        assert batch.policy.name in estimated, f"the plan of {batch.policy.name} showed too little"
        changed = changes(batch.policy, state, batch.state).keys()
        was_free = Judge(case.rules, ended[batch.policy.name]).with_verdict(batch.policy, "goes")
        assert changed.isdisjoint(was_free), f"{batch.policy.name} ran out of its order"
        check_batch(case, state, batch)
        state = batch.state
        seen.add("a later lap")
    assert read_state(case, db.value("SELECT current_state()")) == state
    for policy in (policy for policy in policies if not is_contradicted(case, policy)):
        assert not Judge(case.rules, state).with_verdict(policy, "goes"), f"{policy.name} has more"
    assert all(state.get(n) == case.state[n] for n in Judge(case.rules, case.state).covered)
    return seen


def is_contradicted(case, policy):
    """Another policy writes another value to one of its columns, so one always has more to do."""
    return any(
        other.target.overlaps(policy.target) and other.clears.get(column, value) != value
        for other in case.rules.policies
        for column, value in policy.clears.items()
    )


def drop_may_free_a_key(case):
    """A partition's own key or NOT NULL goes with it, but the reference settles each only once."""
    rules = case.rules
    rotated = {policy.target.table for policy in rules.policies if policy.rotates}
    keys = [key for key in rules.relations if key.on_delete and key.child.table in rotated]
    derived = {(s.target.table, s.column) for s in rules.all_subjects[len(rules.subjects) :]}
    return any(
        key.default or (rules.holds and any((key.child.table, c) in derived for c in key.columns))
        for key in keys
        if key.child.part is not None
    ) or any(
        place.part is not None and column in key.resets
        for key in keys
        if key.on_delete in ("SET NULL", "SET DEFAULT")
        for column, place in case.tables[key.child.table].not_null.items()
    )


@pytest.fixture
def witnessed(db):
    db.execute(WITNESS)
    return db


def test_random_schemas_are_purged_as_the_reference_says(witnessed):
    @seed(SEED)
    @settings(
        max_examples=CASES,
        phases=PHASES,
        deadline=None,
        database=None,
        suppress_health_check=HealthCheck,
    )
    @given(st.randoms(use_true_random=False).map(draw_case))
    def check(case):
        assume(not drop_may_free_a_key(case))
        note(";\n".join([*set_up(case), f"-- batch_size => {case.batch_size}"]))
        witnessed.notices.clear()
        for feature in check_case(witnessed, case):
            event(feature)

    check()
