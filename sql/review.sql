-- Runs last, at every install and update. These ask the planner, which the managed form can reach only once
-- the rest has committed.
SELECT retention._prepare_log();
SELECT retention._review_guards();
SELECT retention._review_trims();
