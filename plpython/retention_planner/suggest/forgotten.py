"""Tables that the declarations seem to have forgotten, for doctor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TypedDict

from ..base.sql import literal
from .people import People, declared_kinds
from .samples import Answer, Question
from .schema import SchemaFacts, Table, reached
from .survey import Survey, Tested

# Enough to tell a child from a namesake, in a millisecond or two.
_SAMPLE_ROWS = 300


class Finding(TypedDict):
    """A retention.finding."""

    severity: str
    target: str
    problem: str
    fix: str | None


class Forgotten(TypedDict):
    questions: list[Question]
    entries: list[Finding]


def forgotten(facts: SchemaFacts, answers: dict[str, Answer]) -> Forgotten:
    """Only the neighbours of what is declared are sampled, each with its author's rights."""
    survey = Survey(facts, answers, _SAMPLE_ROWS)
    entries = [*_children(survey), *_subjects(survey)]
    return {"questions": survey.sampler.questions, "entries": entries}


def _children(survey: Survey) -> Iterator[Finding]:
    schema, seen = survey.schema, set()
    for table in schema.tables.values():
        for policy in schema.removing_policies(table)[:1]:
            removed = reached([table], schema.deleted_with)
            for parent in removed:
                if parent in seen:
                    continue
                seen.add(parent)
                found: dict[Table, list[Tested]] = defaultdict(list)
                for reference, confirmation in survey.keyless_children(parent, policy["author"]):
                    child = reference.child
                    # Values that could not be read leave the name, which is worth a word.
                    is_likely = confirmation.is_confirmed or confirmation.problem
                    is_removed = child in removed or schema.removing_policies(child)
                    if reference.belongs and is_likely and not is_removed:
                        found[child].append((reference, confirmation))
                yield from (_child(policy["name"], tested) for tested in found.values())


def _child(policy: str, tested: list[Tested]) -> Finding:
    from .links import match_of  # Only a finding should pay for loading it.

    reference, confirmation = max(tested, key=lambda pair: pair[1].is_confirmed)
    parent, child = reference.parent, reference.child
    arguments = ", ".join(map(literal, (parent.name, child.name, "delete")))
    return {
        "severity": "warning" if confirmation.is_confirmed else "info",
        "target": child.name,
        "problem": f"it looks like a child of {parent.name} by {reference.columns_named}"
        f" ({confirmation.evidence(parent)}), but has no key, link or policy, so its rows outlive"
        f' those that policy "{policy}" removes; if they should go too, declare'
        f" set_link({arguments}, match => {literal(match_of(tested))})",
        # A link that deletes takes a decision, so it is not offered for pasting.
        "fix": None,
    }


def _subjects(survey: Survey) -> Iterator[Finding]:
    schema = survey.schema
    people = People(schema, declared_kinds(schema))
    holders = defaultdict(list)
    for table, subjects in schema.subjects.items():
        for subject in subjects:
            holders[subject["kind"]].append(table)
    covered = {kind: set(reached(tables, schema.owned_by)) for kind, tables in holders.items()}
    for table in schema.tables.values():
        lacking = [kind for kind in people.near(table) if table not in covered[kind.name]]
        if not lacking or not schema.sizes[table]["blocks"]:
            continue
        for holder in People(schema, lacking).holders(table, survey):
            confirmation, kind = holder.confirmation, holder.kind.name
            if confirmation and not confirmation.is_confirmed and not confirmation.problem:
                continue
            arguments = ", ".join(map(literal, (table.name, kind, holder.id)))
            arguments += "" if holder.kind.is_audited else ", audit => false"
            yield {
                "severity": "warning" if holder.is_confirmed else "info",
                "target": table.name,
                "problem": f'"{holder.column.name}" looks like a subject of the kind "{kind}"'
                f" ({holder.evidence}), but no hold on one reaches this table",
                "fix": f"SELECT retention.set_subject({arguments});",
            }
