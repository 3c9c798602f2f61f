"""Small policy files, and a way to apply them."""

from command import run

SUBJECT = '[[subject]]\ntarget = "events"\nkind = "user"\nid = "user_id"\n'
LINK = (
    '[[link]]\nparent = "events"\nchild = "bodies"\naction = "delete"\nmatch = "c.event = p.id"\n'
)


def policy(keep="30 days", name="events", more=""):
    return (
        f'[policy.{name}]\ntype = "delete"\ntarget = "events"\nclock = "at"\n'
        + (f'keep = "{keep}"\n' if keep else "")
        + more
    )


def applying(events, tmp_path):
    def apply(text, *words, env=None, status=0):
        for name, content in (("retention.toml", text), (".env", env or "")):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        files = [tmp_path / "retention.toml", *(["--env-file", tmp_path / ".env"] if env else [])]
        return run(events, "apply", *files, *words, status=status)

    return apply


def printed(db):
    return run(db, "policies", "--toml").out


def expired(db):
    return sum(db.planned().values())


def counts(ran):
    return [
        (c["change"], c["name"], c["expired_before"], c["expired_after"], c["needs_approval"])
        for c in ran.json["changes"]
    ]
