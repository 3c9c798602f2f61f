-- Runs last, at every install and update. What each level may use is listed in routines/access.sql.
SELECT retention._pin_settings();
SELECT retention._revoke_default_privileges();
SELECT retention._grant_entitlements();
SELECT retention._prepare_log();
