"""Whether a connection has started the planner."""


def has_started_python(session):
    """The session must be a superuser's, unless its database has no plpython3u."""
    if not session.rows("SELECT FROM pg_language WHERE lanname = 'plpython3u'"):
        return False
    return bool(session.rows("SELECT FROM pg_backend_memory_contexts WHERE name LIKE 'PL/Python%'"))
