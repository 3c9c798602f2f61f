"""A file has an archive as a key of its policy. The database has it as a declaration of its own."""

from pg_retention.policy_file.sections import ARCHIVE, POLICY, Declarations


def taken_out(declared: Declarations) -> Declarations:
    """Give each archive an entry. `archive = false` mentions archives, and declares none."""
    policies = declared.get(POLICY.key, [])
    if not any(ARCHIVE.key in keys for keys in policies):
        return declared
    return declared | {
        POLICY.key: [{k: v for k, v in keys.items() if k != ARCHIVE.key} for keys in policies],
        ARCHIVE.key: [
            {"policy": keys["name"]} | keys[ARCHIVE.key]
            for keys in policies
            if keys.get(ARCHIVE.key, False) is not False
        ],
    }


def put_back(declared: Declarations) -> Declarations:
    key_of = {
        keys["policy"]: {ARCHIVE.key: {k: v for k, v in keys.items() if k != "policy"}}
        for keys in declared.get(ARCHIVE.key, ())
    }
    policies = [keys | key_of.get(keys["name"], {}) for keys in declared.get(POLICY.key, ())]
    return {key: entries for key, entries in declared.items() if key != ARCHIVE.key} | {
        POLICY.key: policies
    }
