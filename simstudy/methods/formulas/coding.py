"""Which categories of each term leave out their first level.

formulaic always spans a term's margins. R does not: in ``x:w + x:a`` it leaves out a level of ``a``.
"""

import functools
import itertools

from simstudy.methods.formulas.parsing import Factor, Term

Product = tuple[tuple[Factor, bool], ...]  # each factor, and whether it leaves out its first level


@functools.lru_cache(maxsize=256)
def codings(terms: tuple[Term, ...], categories: tuple[Factor, ...]) -> tuple[Product, ...]:
    """Find the products of factors that make up a design.

    Parameters
    ----------
    terms : tuple of Term
        In the order of their degree.
    categories : tuple of Factor
        The factors whose columns add up to a constant, in the order in which the formula first names them.

    Returns
    -------
    tuple of Product
        R's columns. Where those are redundant whatever the data, as for ``y ~ a:b``, fewer with the same span.
    """
    products: list[Product] = []
    spanned: set[frozenset[Factor]] = set()
    for term, reduced in zip(terms, _reduced_by_r(terms, categories), strict=True):
        # A category with all its levels spans what the term spans without it, and its contrasts besides.
        whole = [factor for factor in term if factor in categories and factor not in reduced]
        subsets = (subset for size in range(len(whole) + 1) for subset in itertools.combinations(whole, size))
        margins = [frozenset(term).difference(whole).union(subset) for subset in subsets]
        new = [margin for margin in margins if margin not in spanned]
        spanned.update(new)
        for present, complete in _merged(new):
            products.append(tuple((f, f in categories and f not in complete) for f in term if f in present))
    return tuple(products)


def _reduced_by_r(terms: tuple[Term, ...], categories: tuple[Factor, ...]) -> list[list[Factor]]:
    """A category has contrasts if the rest of its term is empty, or lies within an earlier term."""
    reduced = []
    for number, term in enumerate(terms):
        rests = {factor: set(term) - {factor} for factor in categories if factor in term}
        earlier = ((), *terms[:number])
        reduced.append([factor for factor, rest in rests.items() if any(map(rest.issubset, earlier))])
    if () not in terms and categories:
        # The first category of the first term that has one stands in for the intercept.
        number, first = next((n, factor) for n, term in enumerate(terms) for factor in categories if factor in term)
        reduced[number] = [factor for factor in reduced[number] if factor != first]
    return reduced


def _merged(margins: list[frozenset[Factor]]) -> list[tuple[frozenset[Factor], frozenset[Factor]]]:
    """As few products as span the margins: the factors of each, and those of them that keep all their levels."""
    merged: list[tuple[frozenset[Factor], frozenset[Factor]]] = []
    for margin in margins:
        complete: frozenset[Factor] = frozenset()
        while partners := [
            (present, kept)
            for present, kept in merged
            if kept == complete and present < margin and len(margin - present) == 1
        ]:
            merged.remove(partners[0])
            complete |= margin - partners[0][0]
        merged.append((margin, complete))
    return merged
