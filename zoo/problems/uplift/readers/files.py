"""Reading an experiment's table: each row's arm, outcome, propensity and group."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from zoo.errors import UserError, require
from zoo.files.tables import Table
from zoo.files.tables.cells import GAPS, Cells, column_key
from zoo.files.text import natural_key
from zoo.problems.uplift.instances import Caution, Options, Source, Trial
from zoo.problems.uplift.readers import logs, propensities

MAX_ARMS = 32
MIN_ARM_ROWS, MIN_ARM_GROUPS = 30, 10

# These include TRUE and FALSE as Excel saves them in German, French, Spanish, Italian and Dutch.
_YES = ("yes", "y", "true", "t", "wahr", "vrai", "verdadero", "vero", "waar")
_NO = ("no", "n", "false", "f", "falsch", "faux", "falso", "onwaar")
_YES_NO = dict.fromkeys(_YES, 1) | dict.fromkeys(_NO, 0)
# A share of the rows, and a z-score.
_MANY_GAPS, _CLEAR_ATTRITION = 0.3, 4.0
_BLANK = "(blank)"


def label_key(label: str) -> str:
    """Normalises an arm's label, so that case and spacing do not matter and 1.0 equals 1."""
    key = " ".join(unicodedata.normalize("NFKC", label).split()).casefold()
    if number := re.fullmatch(r"(-?[0-9]+)[.,]([0-9]{1,2})", key):
        return f"{number[1]}.{number[2]}" if int(number[2]) else number[1]
    return key


def find_arm(label: str, labels: Sequence[str], flag: str) -> int:
    keys = [label_key(known) for known in labels]
    hint = " Repeat the flag for each arm." if "=" in label else ""
    require(label_key(label) in keys, f"{flag}: there is no arm '{label}'.{hint} {_listed(labels)}")
    return keys.index(label_key(label))


def read_trial(
    given: Sequence[Table], options: Options, labels: Sequence[str] | None = None
) -> Trial:
    """Reads experiments and logs. `labels` are a model's arms, and default to the tables'."""
    joined = logs.Joined(given, options)
    cells = joined.cells
    for flag in ("treatment", "outcome"):
        cells.find(getattr(options, flag), flag)
    for name in options.guardrail:
        cells.find(name, 'guardrail, or none with --guardrail=""')
    is_stated = any(joined.has(n, options.propensity) for n in range(len(given)))
    lacking = None if is_stated else options.propensity
    roles = [cells.find(name) for name in special_columns(options) if name != lacking]
    twice = max(roles, key=roles.count)
    require(roles.count(twice) == 1, f"The column '{twice}' is given two roles.")
    require(len(cells) > 0, f"{cells.source}: the table has a header but no rows.")
    labels, arm = _read_arms(cells, options, labels)
    outcome = read_outcome(cells, options.outcome)
    has_arm = arm >= 0
    usable, lost = has_arm & ~np.isnan(outcome), np.count_nonzero(has_arm & np.isnan(outcome))
    notes, faults = [], list(joined.faults(labels[0]))
    if lacking:
        if faults:
            raise UserError(faults[0])
        cells.find(lacking, 'propensity, or for a plain experiment pass --propensity=""')
    for name in options.guardrail:
        values = read_outcome(cells, name)[usable]
        if np.isnan(values).any() and len(np.unique(values[~np.isnan(values)])) < 2:
            faults.append(
                f"The guardrail '{name}' is the same in every row that has one, so it would show "
                "no effect. If an empty cell means no, write no, or else leave out --guardrail."
            )
    later = set(map(cells.find, (options.treatment, options.outcome, *options.guardrail)))
    for name in options.segment:
        require(
            cells.find(name, "segment") not in later,
            f"--segment names '{name}', which was not known before the offer was made.",
        )
    if not usable.all():
        notes.append(
            f"{(~usable).sum():,} of {len(cells):,} customers are left out: {(~has_arm).sum():,} "
            f"have no '{options.treatment}', and {lost:,} more have no outcome."
        )
    stated = np.full(len(cells), np.nan)
    for n, table in enumerate(given):
        if options.propensity and joined.has(n, options.propensity):
            rows = np.flatnonzero(usable & (joined.source == n))
            stated[rows] = propensities.read_propensity(cells, options.propensity, rows, table.name)
    if certain := np.count_nonzero(stated == 1):
        notes.append(f"{certain:,} customers are left out, since their propensity is 1.")
        usable &= stated != 1
    counts = np.bincount(arm[usable], minlength=len(labels))
    for label, count in zip(labels, counts, strict=True):
        require(
            count >= MIN_ARM_ROWS,
            f"{cells.source}: the arm '{label}' has {count} rows with an outcome, and at least "
            f"{MIN_ARM_ROWS} are needed. Remove its rows, or give them another arm's label.",
        )
    hint = " If an empty cell means 0, write 0." if np.isnan(outcome).any() else ""
    require(
        np.ptp(outcome[usable]) > 0,
        f"{cells.source}: '{options.outcome}' is the same in every row that has one.{hint}",
    )
    if _are_gaps_telling(arm[has_arm], outcome[has_arm]):
        faults.append(
            f"'{options.outcome}' is empty in {lost:,} rows, and leaving "
            "them out could change the result. If an empty cell means 0, write 0. If those "
            "outcomes were lost by chance, remove the rows."
        )
    group = _read_groups(cells, options.group, arm, usable, labels) if options.group else None
    kept, arm, source = joined.without_answers(labels), arm[usable], joined.source[usable]
    if not usable.all():
        kept = kept.take(np.flatnonzero(usable))
    sources = [Source(joined.name(n), is_log=False) for n in range(len(given))]
    notes += [
        Caution(f"{each.name} has no customer with an offer and an outcome, so it adds nothing.")
        for n, each in enumerate(sources)
        if n not in source
    ]
    trial = Trial(kept, labels, arm, outcome[usable], (counts / counts.sum())[arm], group, notes)
    trial = dataclasses.replace(
        trial, faults=faults, sources=sources, source=source, partial=joined.partial
    )
    if options.strata:
        strata = kept.categories(options.strata).codes
        chances = propensities.shares_by_stratum(strata, arm, len(labels))
        own = chances[np.arange(len(arm)), arm]
        return dataclasses.replace(trial, propensity=own, estimated_chances=chances)
    if options.propensity:
        planned = _read_planned_arms(cells, labels)[usable]
        return _with_stated(trial, options.propensity, stated[usable], planned)
    return trial


def special_columns(options: Options) -> list[str]:
    """Returns the names of the columns that have a role, and so are never features."""
    names = options.treatment, options.outcome, options.propensity, options.strata, options.group
    return [name for name in (*names, *options.guardrail) if name]


def _listed(labels: Sequence[str]) -> str:
    return "The arms are: " + ", ".join(f"'{label}'" for label in labels) + "."


def _read_arms(
    cells: Cells, options: Options, labels: Sequence[str] | None
) -> tuple[Sequence[str], np.ndarray]:
    """Returns the arms' labels, and each row's arm index, or -1 if it has none."""
    texts, codes = cells.categories(options.treatment)
    control = _BLANK if options.control == "" else options.control
    if control == _BLANK:
        texts = [text or _BLANK for text in texts]
    keys = [label_key(text) for text in texts[: 20 * MAX_ARMS]]
    gaps = set(GAPS) - {label_key(control or _BLANK)}
    require(
        len(keys) == len(texts) and len(set(keys) - gaps) <= MAX_ARMS,
        f"{cells.source}: '{options.treatment}' has {len(texts):,} different values, over the "
        f"limit of {MAX_ARMS} arms. --treatment names the column of arms.",
    )
    if labels is None:
        # Of the spellings of one label, the commonest is kept.
        by_count = np.argsort(np.bincount(codes), kind="stable")
        spelling = {keys[n]: texts[n] for n in by_count if keys[n] not in gaps}
        found = sorted(spelling.values(), key=natural_key)
        if_blank = ' If the empty cells are the control, pass --control="".' if "" in texts else ""
        require(
            len(found) > 1,
            f"{cells.source}: '{options.treatment}' must hold a control and at least one other "
            f"arm. {_listed(found)}{if_blank}",
        )
        if control is None:
            raise UserError(
                f"Name the arm that gets nothing with --control. {_listed(found)}{if_blank}"
            )
        labels = [found.pop(find_arm(control, found, "--control")), *found]
    arms = [
        -1 if key in gaps else find_arm(text, labels, f"{cells.source}: for this model")
        for key, text in zip(keys, texts, strict=True)
    ]
    return labels, np.array(arms, np.int32)[codes]


def read_outcome(cells: Cells, name: str) -> np.ndarray:
    """Reads amounts, or yes and no as 1 and 0, with NaN for gaps."""
    parsed = cells.numbers(name)
    if parsed.unreadable.any():
        texts, codes = cells.categories(name)
        answers = np.array([_YES_NO.get(text.lower(), np.nan) for text in texts])[codes]
        values = np.where(parsed.unreadable, answers, parsed.values)
        parsed = parsed._replace(values=values, unreadable=parsed.unreadable & np.isnan(answers))
    return cells.strictly(name, parsed, "number, yes or no")


def _are_gaps_telling(arm: np.ndarray, outcome: np.ndarray) -> bool:
    """Returns True if empty outcomes may stand for 0, or their loss may have made a lift."""
    is_gap, counts = np.isnan(outcome), np.bincount(arm)
    known = outcome[~is_gap]
    if is_gap.mean() > _MANY_GAPS and (known > 0).all():
        return True
    lost = np.bincount(arm, is_gap) / counts
    means = np.bincount(arm[~is_gap], known) / np.bincount(arm[~is_gap])
    apart = np.abs(lost - lost[0])
    is_clear = apart > _CLEAR_ATTRITION * is_gap.std() * np.sqrt(1 / counts + 1 / counts[0])
    # The lost outcomes may lie a few standard deviations from the others.
    return bool((is_clear & (apart * 4 * known.std() > np.abs(means - means[0]))).any())


def _read_planned_arms(cells: Cells, labels: Sequence[str]) -> np.ndarray:
    """Returns the arm that a policy had chosen before it explored, or -1 if no log says."""
    if logs.PLANNED_ARM not in map(column_key, cells.rows.column_names):
        return np.full(len(cells), -1)
    texts, codes = cells.categories(logs.PLANNED_ARM)
    number = {label_key(label): arm for arm, label in enumerate(labels)}
    return np.array([number.get(label_key(text), -1) for text in texts])[codes]


def _with_stated(trial: Trial, name: str, stated: np.ndarray, planned: np.ndarray) -> Trial:
    """Weights each table by its `stated` propensities, or if they are NaN by its arms' shares."""
    arms, sources, notes = len(trial.labels), list(trial.sources), list(trial.notes)
    propensity, chances = stated.copy(), np.empty((len(trial), arms))
    for n, rows in trial.by_source().items():
        arm, given = trial.arm[rows], stated[rows]
        if np.isnan(given).all():
            notes.append(f"{sources[n].name} has no '{name}', so it counts as a plain experiment.")
            given = np.bincount(arm)[arm] / len(arm)
        elif arms == 2 and propensities.is_chance_of_treatment(given, arm):
            notes.append(f"'{name}' is read as everyone's probability of '{trial.labels[1]}'.")
            given = np.where(arm == 0, 1 - given, given)
        propensity[rows] = given
        chances[rows] = propensities.chances_of(given, arm, planned[rows], arms)
        is_log = (planned[rows] >= 0).any() or propensities.follows_a_policy(given, arm)
        sources[n] = sources[n]._replace(is_log=bool(is_log))
        counts = np.bincount(arm, minlength=arms)
        if is_log and counts.min() < MIN_ARM_ROWS:
            rarest = trial.labels[int(counts.argmin())]
            note = (
                f"{sources[n].name} gave '{rarest}' to only {counts.min()} "
                "of its customers, so the intervals for what its policy earned may be too narrow."
            )
            notes.append(Caution(note))
    return dataclasses.replace(
        trial, propensity=propensity, stated_chances=chances, sources=sources, notes=notes
    )


def _read_groups(
    cells: Cells, name: str, arm: np.ndarray, usable: np.ndarray, labels: Sequence[str]
) -> np.ndarray:
    """Returns each row's group, numbered in order of first appearance."""
    texts, codes = cells.categories(name)
    missing = np.array([text.lower() in GAPS for text in texts])[codes]
    if (odd := np.flatnonzero(usable & missing)).size:
        raise cells.fault(name, odd[0], "is a gap. Give every row a group, or rename this one")
    _, first, inverse = np.unique(codes[usable], return_index=True, return_inverse=True)
    group = np.argsort(np.argsort(first))[inverse]
    for index, label in enumerate(labels):
        count = len(np.unique(group[arm[usable] == index]))
        require(
            count >= MIN_ARM_GROUPS,
            f"{cells.source}: the arm '{label}' occurs in {count} groups of '{name}', and at least "
            f"{MIN_ARM_GROUPS} are needed for an interval.",
        )
    return group
