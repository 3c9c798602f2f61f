-- min_keep and min_newest are approved bounds. Whatever else could take those rows sooner needs an approval too.
BEGIN;
SET client_min_messages = error;
SELECT no_plan();

CREATE TABLE customers (id integer PRIMARY KEY, left_at timestamptz);
CREATE TABLE invoices (
    id integer,
    customer integer REFERENCES customers ON DELETE CASCADE,
    kind varchar,
    at timestamptz,
    drafted_at timestamptz,
    body text,
    note text
) PARTITION BY RANGE (at);
CREATE TABLE invoices_2020 PARTITION OF invoices FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
CREATE TABLE letters (customer integer, at timestamptz);
CREATE TABLE old_letters () INHERITS (letters);

-- Makes two calls, takes them back, and says whether the second was refused for undercutting.
CREATE FUNCTION undercuts(first text, second text)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    detail text;
BEGIN
    EXECUTE 'SELECT retention.' || first;
    EXECUTE 'SELECT retention.' || second;
    RAISE SQLSTATE 'P0004';
EXCEPTION WHEN assert_failure THEN
    RETURN false;
WHEN invalid_parameter_value THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    RETURN CASE WHEN detail LIKE '%can undercut the min_%' THEN true END;
END
$$;

-- It makes no difference which of the two is declared first.
CREATE FUNCTION judged(bounded text, other text, expected boolean, description text)
RETURNS text
LANGUAGE sql
AS $$ SELECT is(ARRAY[undercuts(bounded, other), undercuts(other, bounded)], ARRAY[expected, expected], description) $$;

-- Invoices of the kind 'sale' are kept for seven years.
SELECT
    judged(
        $$set_delete_policy('tax', 'invoices', 'at', '7y', 'kind = ''sale''', min_keep => '7y')$$,
        c.other, c.expected, c.description
    )
FROM (
    VALUES
    ($$set_delete_policy('p', 'invoices', 'at', '30d')$$, true, 'a shorter period'),
    ($$set_delete_policy('p', 'invoices', 'at', '8y')$$, false, 'but not a longer one'),
    ($$set_delete_policy('p', 'invoices', 'drafted_at', '8y')$$, true, 'unless it counts from another clock'),
    (
        $$set_delete_policy('p', 'invoices', 'at', '8y', row_keep => 'interval ''1d''', min_keep => '1d')$$,
        true, 'or each row may choose a shorter one'
    ),
    ($$set_delete_policy('p', 'invoices', keep_newest => 5, order_by => 'id')$$, true, 'a count, whatever the age'),
    ($$set_clear_policy('p', 'invoices', 'at', '30d', '{body}')$$, true, 'clearing'),
    ($$set_partition_policy('p', 'invoices', '30d', premake => 1)$$, true, 'dropping partitions'),
    ($$set_delete_policy('p', 'invoices_2020', 'at', '30d')$$, true, 'a policy on one partition'),
    ($$set_delete_policy('p', 'invoices', 'at', '30d', 'kind IN (''quote'', ''test'')')$$, false, 'other rows'),
    ($$set_delete_policy('p', 'invoices', 'at', '30d', 'kind IN (''quote'', ''sale'')')$$, true, 'some of the same'),
    ($$set_delete_policy('p', 'invoices', 'at', '30d', 'kind = ''quote'' OR id > 0')$$, true, 'perhaps the same'),
    ($$set_delete_policy('p', 'customers', 'left_at', '30d')$$, false, 'a key, which waits for the child''s policy')
) AS c (other, expected, description);

-- The body of an invoice is cleared, but not for a year.
SELECT
    judged(
        $$set_clear_policy('body', 'invoices', 'at', '1y', '{body}', min_keep => '1y')$$,
        c.other, c.expected, c.description
    )
FROM (
    VALUES
    ($$set_clear_policy('p', 'invoices', 'at', '30d', '{note}')$$, false, 'clearing another column'),
    ($$set_delete_policy('p', 'customers', 'left_at', '9y')$$, true, 'a cascade, which waits for no clear policy')
) AS c (other, expected, description);

-- The newest ten invoices of each customer stay.
SELECT
    judged(
        $$set_delete_policy('ten', 'invoices', keep_newest => 10, per => 'customer', order_by => 'id',
            min_newest => 10)$$,
        format($$set_delete_policy('p', 'invoices', %s)$$, c.other), c.expected, c.description
    )
FROM (
    VALUES
    ($$'at', '9y'$$, true, 'an age, whatever the count'),
    ($$keep_newest => 20, order_by => 'id'$$, true, 'more rows, but of all customers together'),
    ($$keep_newest => 20, per => 'customer', order_by => 'id'$$, false, 'more rows of each customer')
) AS c (other, expected, description);

-- A link does not wait for the child's policy, and a table has the rows of those that inherit from it.
SELECT retention.set_link('customers', 'letters', 'delete', 'c.customer = p.id');
SELECT
    judged(
        $$set_delete_policy('letters', 'old_letters', 'at', '1y', min_keep => '1y')$$, c.other, true, c.description
    )
FROM (
    VALUES
    ($$set_delete_policy('p', 'customers', 'left_at', '9y')$$, 'a parent with a delete link'),
    ($$set_delete_policy('p', 'letters', 'at', '30d')$$, 'a policy on the table that it inherits from')
) AS c (other, description);

-- Nor does a link that unsets a key, or one that goes on to the keys below its child.
CREATE TABLE orders (id integer PRIMARY KEY, customer integer REFERENCES customers);
CREATE TABLE payments (order_id integer REFERENCES orders, payer integer REFERENCES customers, at timestamptz);
SELECT retention.set_delete_policy('paid', 'payments', 'at', '7y', min_keep => '7y');
SELECT is(undercuts(l.link, $$set_delete_policy('p', 'customers', 'left_at', '30d')$$), l.expected, l.link)
FROM (
    VALUES
    ($$set_link('customers', 'payments', 'set_null', approval => 'A')$$, true),
    ($$set_link('customers', 'orders', 'delete', recursive => true, approval => 'A')$$, true),
    ($$set_link('customers', 'orders', 'delete', approval => 'A')$$, false)
) AS l (link, expected);

SELECT retention.set_delete_policy('tax', 'invoices', 'at', '7y', min_keep => '7y');
SELECT ok(
    undercuts(
        $$set_delete_policy('p', 'customers', 'left_at', '30d')$$, $$set_link('customers', 'invoices', 'delete')$$
    ),
    'a link that is declared last'
);

-- One approval is enough for a pair.
SELECT retention.set_delete_policy('tidy', 'invoices', 'at', '30d', approval => 'CHG-1');
SELECT lives_ok($$SELECT retention.set_delete_policy('tidy', 'invoices', 'at', '60d')$$, 'it can be lengthened');
SELECT results_eq(
    $$SELECT unnest(removes_more) FROM retention.policy_history WHERE approval = 'CHG-1'$$,
    ARRAY['policy "tidy" can undercut the min_keep of policy "tax" (7 years)'], 'the history has what was approved'
);

SELECT finish();
ROLLBACK;
