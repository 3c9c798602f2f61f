-- Runs last, at every install and update.
REVOKE ALL ON ALL ROUTINES IN SCHEMA retention FROM public;
