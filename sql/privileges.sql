-- Runs after the definitions, at every install and update.
-- What each level may use is listed in routines/security/access.sql.
SELECT retention._pin_settings();
SELECT retention._pin_privileged_settings();
SELECT retention._renew_runners();
SELECT retention._revoke_default_privileges();
SELECT retention._grant_entitlements();
SELECT retention._let_database_owner_dump();
SELECT retention._keep_levels_in_dumps();
SELECT retention._prepare_replication();
