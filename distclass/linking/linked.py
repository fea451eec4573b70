"""The one function that decides which rows belong together."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Literal

import numpy as np

from distclass.compute.runner import Runner
from distclass.compute.workspace import Workspace
from distclass.errors import InputError, quoted
from distclass.inputs.tables import guards
from distclass.linking.copies import EqualRows, near_copies, warn_of_conflicts
from distclass.linking.leaks import patient_codes, useless_columns, warn_of_giveaways
from distclass.linking.patients import COMMON_SHARE, hidden_keys, stated_identities
from distclass.linking.sample import Sample
from distclass.linking.units import Evidence, Units, is_shared
from distclass.messages import about, counted, unheard
from distclass.model.cases import Cases, Links, group_codes
from distclass.model.seen import Seen
from distclass.store.feature_store import Dataset
from distclass.store.schema import Schema

# What the cases are for. An estimator's columns are its caller's to choose, and so are those of a test set.
Purpose = Literal["cross-validation", "training", "estimator", "test"]
_SECONDS_A_ROW = 1e-4


def runner_for_linking(workspace: Workspace, dataset: Dataset) -> Runner:
    return workspace.runner_for(dataset.rows * _SECONDS_A_ROW, [dataset.X.location])


def linked(
    runner: Runner, cases: Cases, folds: int | None, purpose: Purpose, ungrouped: bool = False
) -> Cases:
    """Give the cases their units as `groups`, and take away the features that name a patient or repeat the label.

    The units are the connected components of the given groups, stated identities, equal rows, hidden keys and near
    copies. Evidence that would leave too few for the `folds` is left out with a warning, the weakest first.
    """
    sample, units = Sample.of(runner, cases), Units(cases, folds)
    identities = [] if ungrouped else stated_identities(runner, cases)
    if cases.groups is not None:
        units.add(Evidence("group", str(cases.grouped_by), cases.groups))
    for number, identity in enumerate(identities):
        if purpose in ("cross-validation", "test") and not number and cases.groups is None:
            _require_enough(units, identity)
            units.add(identity)
        else:
            units.add_as_far_as_possible(identity)
    keys = [each.key for each in identities if each.key]
    if is_ours := purpose in ("cross-validation", "training"):
        named = {key.column: guards.IDENTITY for key in keys if key.column in cases.schema.names}
        cases, sample = _without(cases, sample, _useless(runner, cases, sample) | named)
    equal = EqualRows.of(runner, cases, sample)
    if not ungrouped:
        are_stated = cases.groups is not None or any(
            _names_patients(each, cases.schema) for each in identities
        )
        near = near_copies(runner, cases, sample)
        units.add_as_far_as_possible(equal.copies)
        for hidden in () if are_stated else _hidden_keys(runner, cases, sample, units):
            units.add_as_far_as_possible(hidden)
        units.add_as_far_as_possible(near)
        for name, own in cases.by_target().items():
            with about(name):
                rows = cases.places_of(name)
                warn_of_conflicts(
                    own, *(replace(each, codes=each.codes[rows]) for each in (equal.copies, near))
                )
    if is_ours and units.used and (codes := patient_codes(cases, sample, units.codes)):
        cases, sample = _without(cases, sample, codes)
        equal = EqualRows.of(runner, cases, sample)
    for name, own, drawn in _by_target(runner, cases, sample) if is_ours else ():
        with about(name):
            warn_of_giveaways(own, drawn)
    first = next((key for key in keys if key.column in cases.schema.keys and cases.groups is None), None)
    keys += [each.key for each in units.used if each.key and each.kind == "hidden_key"]
    return replace(
        cases,
        groups=units.codes if units.used or cases.groups is not None else None,
        patients=group_codes(first.hashes) if first else cases.patients,
        keys={},
        links=units.links(first.column if first else None),
        seen=Seen.of(cases, equal.hashes, equal.by_chance(units.codes), keys),
    )


def _by_target(runner: Runner, cases: Cases, sample: Sample) -> Iterator[tuple[str, Cases, Sample]]:
    for name, own in cases.by_target().items():
        yield name, own, Sample.of(runner, own) if name else sample


def _useless(runner: Runner, cases: Cases, sample: Sample) -> dict[str, str]:
    """Name the columns that are any target's label again, or are empty in the rows of every target."""
    found = [useless_columns(runner, own, drawn) for _, own, drawn in _by_target(runner, cases, sample)]
    return {
        column: why
        for each in found
        for column, why in each.items()
        if why == guards.LABEL_AGAIN or all(other.get(column) == why for other in found)
    }


def _hidden_keys(runner: Runner, cases: Cases, sample: Sample, units: Units) -> Iterator[Evidence]:
    """Yield the keys that any target gives away. Each target is searched as if it were the only label."""
    if not cases.targets:
        yield from hidden_keys(runner, cases, sample, units, cases)
        return
    start = copy(units)
    for name, own, drawn in _by_target(runner, cases, sample):
        places = cases.places_of(name)
        for hidden in hidden_keys(runner, own, drawn, alone := start.of_cases(own, places), cases):
            with unheard():
                alone.add_as_far_as_possible(replace(hidden, codes=hidden.codes[places]))
            yield hidden


def planned(cases: Cases) -> Cases:
    """Stand in for `linked` in a plan, which has no features to judge by: it only lets --per-group find patients."""
    key = next((name for name, kind in cases.schema.keys.items() if kind == "identity"), None)
    if cases.groups is not None or key is None:
        return cases
    return replace(cases, patients=np.arange(len(cases.labels)), links=Links(patient_key=key))


def _names_patients(identity: Evidence, schema: Schema) -> bool:
    """Tell whether an identity ends the search: not if it is a row's own, nor a count such as a patient's lesion 1.

    That of a pooled case is not a row's own, since its pictures share it.
    """
    codes = identity.codes
    is_mostly_known = 2 * np.count_nonzero(codes >= 0) > len(codes)
    return bool(
        is_mostly_known
        and (schema.case or schema.case_pattern or is_shared(codes).any())
        and np.bincount(codes + 1)[1:].max() <= COMMON_SHARE * len(codes)
    )


def _require_enough(units: Units, identity: Evidence) -> None:
    joined = units.joined(identity.codes)
    starved = list(units.starved(joined))
    if units.too_few(joined) or starved:
        found = f"only {counted(int(joined.max()) + 1, 'patient')}"
        found = found if units.too_few(joined) else f"only one patient of the class {quoted(starved)}"
        raise InputError(
            f"There are too few patients for an honest estimate: {identity.name} names {found}. "
            "Add patients; or, if it does not name patients, give --ungrouped."
        )


def _without(cases: Cases, sample: Sample, aside: dict[str, str]) -> tuple[Cases, Sample]:
    """Set some columns aside, each for its reason, unless no feature would be left."""
    names = cases.schema.names
    if 0 < len(aside) < len(names):
        guards.announce(aside)
        columns = np.flatnonzero([name not in aside for name in names])
        cases, sample = cases.with_columns(columns, aside), Sample(sample.rows, sample.table[:, columns])
    return cases, sample
