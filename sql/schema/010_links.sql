ALTER TABLE retention._link
-- False stops holds from passing along the relation.
ADD COLUMN holds boolean NOT NULL DEFAULT true,
-- Whether `delete` also applies to the keys below the child.
ADD COLUMN is_recursive boolean NOT NULL DEFAULT false,
DROP CONSTRAINT _link_action_check,
ADD CONSTRAINT _link_action_check CHECK (action IN ('delete', 'set_null', 'protect', 'ignore'));
