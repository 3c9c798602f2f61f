"""What keeps a migration from freeing held rows."""

from ..safeguard import Safeguard, sql

LOST = "holds/test_lost_keys.py::"
DETACHED = "holds/test_detached_tables.py::"
LINKS = "holds/test_changed_links.py::"
BETWEEN_TICKS = LOST + "test_a_key_that_comes_and_goes_between_two_ticks_is_remembered"

SAFEGUARDS = [
    Safeguard(
        "migration: a link stays while a hold passes through it to a grandchild",
        sql("declare/links"),
        "retention._routes_into(retention._tables_from(child), 'hold')",
        "retention._routes_into(ARRAY[child], 'hold')",
        LINKS + "test_a_link_stays_recursive_while_a_hold_reaches_grandchildren_through_it",
    ),
    Safeguard(
        "migration: a link whose table was renamed is not dropped under a hold",
        sql("declare/drop_link"),
        "PERFORM retention._assert_change_can_be_judged(named, approval);",
        "",
        LINKS + "test_a_rename_does_not_let_a_link_go_under_a_hold[lines]",
    ),
    Safeguard(
        "migration: a guard refuses to drop an extension that has held rows",
        sql("guard/drops"),
        "UNION SELECT retention._members_at_risk(tag, command)",
        "",
        "holds/test_guard_changes.py::test_a_table_with_held_rows_does_not_go_with_its_extension",
    ),
    Safeguard(
        "migration: a key is remembered before it is dropped",
        sql("holds/migrations"),
        "PERFORM retention._remember_all_keys(keys);",
        "NULL;",
        BETWEEN_TICKS + "[added]",
    ),
    Safeguard(
        "migration: a name that was cut short is recognized",
        sql("holds/migrations"),
        "octet_length(object::text) >= 60",
        "false",
        BETWEEN_TICKS + "[name cut short]",
    ),
    Safeguard(
        "migration: the text of an SQL function is read",
        sql("holds/migrations"),
        "string_agg(f.prosrc, ' ')",
        "min('')",
        "holds/test_guard_changes.py::"
        "test_a_dump_that_follows_a_rename_at_once_keeps_the_tables_hold[sql]",
    ),
    Safeguard(
        "migration: a detached partition is remembered",
        sql("holds/migrations"),
        "PERFORM retention._remember_detached(command);",
        "NULL;",
        DETACHED + "test_no_cascade_takes_held_rows_from_a_detached_partition[subject]",
    ),
    Safeguard(
        "migration: an older subject does not excuse a detached partition",
        sql("holds/detached_tables"),
        "retention._newest_subject()",
        "0",
        DETACHED + "test_no_cascade_takes_held_rows_from_a_detached_partition[two subjects]",
    ),
    Safeguard(
        "migration: the children of a link are remembered when their parents are detached",
        sql("holds/detached_tables"),
        "coalesce(to_regclass(l.child), l.child_oid)",
        "NULL",
        DETACHED + "test_the_children_of_a_link_stay_when_their_parents_are_detached[partition]",
    ),
    Safeguard(
        "migration: a table that takes a name needs its keys",
        sql("holds/covering_keys"),
        "ARRAY[to_regclass(known.child), CASE",
        "ARRAY[CASE",
        LOST + "test_a_copy_that_takes_a_tables_name_needs_its_keys",
    ),
    Safeguard(
        "migration: a lost key follows a rename into a dump",
        sql("holds/renames"),
        "PERFORM retention._rename_covering_keys();",
        "NULL;",
        LOST + "test_a_lost_key_follows_its_table_through_a_rename_and_a_restore",
    ),
]
