CREATE TABLE executions (id bigint PRIMARY KEY, user_id bigint, title text, input jsonb, created_at timestamptz);
CREATE TABLE execution_logs (execution_id bigint, line text);
CREATE SCHEMA tenant_acme;
CREATE TABLE tenant_acme.jobs (id bigint PRIMARY KEY, user_id bigint, finished_at timestamptz);
CREATE TABLE tenant_acme.job_logs (job_id bigint, line text);
CREATE SCHEMA tenant_other;
CREATE TABLE tenant_other.jobs (LIKE tenant_acme.jobs INCLUDING ALL);
CREATE TABLE tenant_other.job_logs (LIKE tenant_acme.job_logs);
