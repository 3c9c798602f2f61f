CREATE TABLE executions (
    id bigint PRIMARY KEY,
    created_at timestamptz,
    status text,
    input jsonb,
    output jsonb,
    requested_by text NOT NULL,
    cleared_at timestamptz
);
CREATE TABLE tenants (id bigint PRIMARY KEY, history interval);
CREATE TABLE messages (tenant_id bigint, sent_at timestamptz);
CREATE TABLE journal (operation_id uuid, recorded_at timestamptz);
CREATE TABLE revisions (id bigint PRIMARY KEY, app_id bigint);
CREATE TABLE imports (received text);
