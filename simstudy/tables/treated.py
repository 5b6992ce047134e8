"""The rules of ``treated=``: which of a column's two values means 1."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.contract import InputError, Role, listed
from simstudy.tables.categories import Category, Floats, Variable, as_category, distinct_values, find_level
from simstudy.tables.columns import Level, alike, column_of
from simstudy.tables.files import Table
from simstudy.tables.orders import Orders
from simstudy.tables.spellings import quoted, spelling

Coded = tuple[Floats, tuple[Level, ...]]  # a column as 0 and 1, and the labels that those stand for


class Claim(NamedTuple):
    """A label of ``treated`` that a two-valued column holds."""

    label: str
    column: str
    is_arm: bool
    reverses: bool  # it makes no or 0 the one that means 1


def arms_first(names: Iterable[str], roles: Iterable[Mapping[str, Role | None]]) -> dict[str, int | None]:
    """The columns in the order in which ``treated`` speaks of them, each arm with its position among the arms.

    ``roles`` has a mapping for each estimator, and the first that takes a column as an arm sets its position.
    """
    positions: dict[str, int] = {}
    for own in roles:
        for position, name in enumerate(name for name, role in own.items() if role is Role.ARM):
            positions.setdefault(name, position)
    return {name: positions.get(name) for name in sorted(names, key=lambda name: positions.get(name, len(positions)))}


class Treated:
    """The labels that the user gave for one table, and the columns that have claimed them so far."""

    def __init__(self, labels: Sequence[Level], table: Table) -> None:
        self.labels = listed(labels)
        self.table = table
        self.claims: list[Claim] = []

    def two_valued(self, variable: Variable, name: str, arm_position: int | None) -> Coded | None:
        """The column as 0 and 1, with their labels. None unless it is yes and no, or ``treated`` names one of two.

        Among numbers, ``treated`` speaks only of the arms: an outcome coded 1 and 2 must keep its direction.
        """
        treated = self.labels
        is_arm = arm_position is not None
        if not isinstance(variable, Category):
            if not (is_arm and treated) or len(distinct_values(variable)) > 2:
                return None
        elif is_arm:  # A labelled column's code serves as well as its label.
            labels = {spelling(code): label for code, label in self.table.labels_of(name).items()}
            treated = [
                labels.get(spelling(code), code) if find_level(code, variable.levels) is None else code
                for code in treated
            ]
        category = as_category(variable).observed()
        if (ones := category.ones(treated, arm_position or 0)) is None:
            return None
        natural = category.ones()
        if any(ones) and any(find_level(label, category.levels) is not None for label in treated):
            label = spelling(category.levels[ones.index(True)])
            claim = Claim(label, name, is_arm, reverses=natural not in (None, ones))
            if (is_arm or natural) and not self._grant(claim, treated):
                ones = natural or ones
        # Several levels may mean the same, such as y and yes. The commonest comes last, and so names them all.
        commonest = {ones[place]: category.levels[place] for place in np.argsort(category.counts(), kind="stable")}
        return category.with_values(ones), (commonest.get(False), commonest.get(True))

    def code_all(
        self, columns: Mapping[str, Variable], roles: Iterable[Mapping[str, Role | None]], orders: Orders
    ) -> dict[str, Coded]:
        """The columns that become 0 and 1: yes and no, and any two labels of which ``treated`` names one.

        Every label must find a column. ``roles`` is as for :func:`arms_first`.
        """
        positions = arms_first(columns, roles)
        unused = {spelling(label): label for label in self.labels}
        recoded = {}
        reordered = []  # yes and no, which an unnamed order has put the other way round
        for name, position in positions.items():
            variable = columns[name]
            if (coded := self.two_valued(variable, name, position)) is None:
                continue
            values, (_, one) = coded
            codes = [code for code, label in self.table.labels_of(name).items() if label == one]
            named = [unused.pop(spelling(label), None) for label in (one, *codes)]
            if name in orders.arranged and position is None and not any(named):  # It keeps its stated order.
                if as_category(variable).ones() == [True, False] and not alike(orders.named, name):
                    reordered.append(name)
            elif isinstance(variable, Category) or not np.array_equal(values, variable, equal_nan=True):
                recoded[name] = coded
        if len(reordered) > 1:
            raise InputError(
                f"order would reverse both '{reordered[0]}' and '{reordered[1]}'. Name the columns that you mean, "
                f"as in order={{{reordered[1]}: [yes, no]}}."
            )
        if unused:
            arms = [name for name, position in positions.items() if position is not None]
            held = ", ".join(sorted({str(value) for name in arms for value in self._values(columns[name], name)[:4]}))
            hint = f"The arms hold: {held}." if held else "In a formula, C(column, baseline) chooses a baseline."
            label = next(iter(unused.values()))
            raise InputError(f"treated={label} is not one of the two values of any column. {hint}")
        return recoded

    def _values(self, variable: Variable, name: str) -> Sequence[Level]:
        """Numbers are as the table has them, so that a message does not show 1 as 1.0."""
        return variable.levels if isinstance(variable, Category) else column_of(self.table.frame, name).unique()

    def _grant(self, claim: Claim, treated: Sequence[Level]) -> bool:
        """Whether a label of ``treated`` is meant for this column. One label must not reverse several unasked."""
        rivals = [other for other in self.claims if other.label == claim.label and other.column != claim.column]
        if not claim.is_arm and any(other.is_arm for other in rivals):
            return False
        if claim not in self.claims:
            self.claims.append(claim)
        given = sum(spelling(label) == claim.label for label in treated)
        if len(rivals) >= given and any(other.reverses for other in (claim, *rivals)):
            names = quoted([other.column for other in (*rivals, claim)])
            advice = "Give a label for each, in that order, as in treated=0,1."
            if not claim.is_arm:
                advice = "To set one column's baseline, name it, as in order={COLUMN: [yes, no]}."
            raise InputError(f"treated={claim.label} fits {names}, and would reverse what 0 and 1 mean. {advice}")
        return True
