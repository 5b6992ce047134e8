"""The bias-reduced sandwiches HC2 and CR2, with Bell & McCaffrey's (2002) degrees of freedom.

For least squares on X with weights W, let M = (X'WX)⁻¹ and H = X·M·X'W. If the errors are independent with variance
1, the residuals have the covariance B = (I − H)(I − H)'. A contrast c'β is estimated by k'y, where k = W·X·M·c. Its
variance is estimated by Σ_g (a_g'e_g)², where g is a cluster or a row, e the residuals, and a_g = B_gg^(−1/2)·k_g. The
inverse is Moore and Penrose's (Pustejovsky & Tipton 2018). With P_gh = a_g'·B_gh·a_h, that estimate has the mean tr(P),
and Satterthwaite's degrees of freedom tr(P)²/tr(P²).

B is I + U·C·U', where U has as many columns as X, or twice as many with weights. So neither B nor P is ever formed.
"""

import math
from collections.abc import Iterator

import numpy as np

from simstudy.methods.numerics.compiled import Floats, Integers

_VALUES_AT_ONCE = 32_768  # so that the temporary arrays stay in the processor's cache
_SMALL_LEVERAGE = 0.05
# tr(P) equals k'k, unless part of k lies where the fit is exact. A larger shortfall than this is not rounding.
_UNSEEN_SHARE = 1e-4


class RowSandwich:
    """HC2. ``design`` has a column of X in each row, and ``inverse`` is M.

    With weights, both the SE and the degrees of freedom are those of R's estimatr: the SE divides by 1 − H_ii, and the
    degrees of freedom are CR2's with a cluster for each row.
    """

    def __init__(self, design: Floats, inverse: Floats, weight: Floats | None = None) -> None:
        self.design, self.inverse, self.weight = design, inverse, weight
        tolerance = _rounding(inverse, design.shape[1])
        self.scale = np.empty(design.shape[1])
        self.residual_variance = np.empty(design.shape[1])
        for rows in row_chunks(design):
            own = 1.0 if weight is None else weight[rows]
            self.residual_variance[rows] = 1 - own * quadratic_forms(design[:, rows], inverse)
            self.scale[rows] = own * _inverse_roots(self.residual_variance[rows], tolerance)
        self.columns, self.middle, self.scale_for_df = design, -inverse, self.scale
        if weight is not None and not _only_selects(weight):
            self.columns = np.vstack([design, design * weight])
            self.middle = _middle(design * weight, inverse)
            self.residual_variance = 1 + quadratic_forms(self.columns, self.middle)
            self.scale_for_df = weight * _inverse_roots(self.residual_variance, tolerance)

    def covariance(self, contrasts: Floats, residuals: Floats, others: Floats) -> Floats:
        """Of the contrasts, which are rows, in the two regressions that left these residuals."""
        found = np.zeros((len(contrasts), len(contrasts)))
        contrasts = contrasts @ self.inverse
        for rows in row_chunks(self.design):
            adjusted = contrasts @ self.design[:, rows] * self.scale[rows]
            found += (adjusted * (residuals[rows] * others[rows])) @ adjusted.T
        return found

    def degrees_of_freedom(self, contrasts: Floats) -> Floats:
        """For each contrast, or NaN if it rests on a row of leverage 1."""
        return np.array([self._degrees_of_freedom(contrast) for contrast in contrasts @ self.inverse])

    def _degrees_of_freedom(self, direction: Floats) -> float:
        moments = _Moments(self.middle)
        for rows in row_chunks(self.columns):
            plain = direction @ self.design[:, rows]
            adjusted = plain * self.scale_for_df[rows]
            if self.weight is not None:
                plain *= self.weight[rows]
            squares = adjusted**2
            moments.add(squares, squares * self.residual_variance[rows], self.columns[:, rows] * adjusted)
            moments.variance += float(plain @ plain)
        return moments.degrees_of_freedom()


class ClusterSandwich:
    """CR2. ``design`` has a column of X in each row, ``inverse`` is M, and ``cluster`` numbers the rows' clusters."""

    def __init__(self, design: Floats, inverse: Floats, weight: Floats | None, cluster: Integers) -> None:
        # Rows are sorted so that clusters of one size stand together, and can be adjusted as one stack of matrices.
        used = np.arange(len(cluster)) if weight is None else np.flatnonzero(weight)
        sizes = np.bincount(cluster[used])
        self.order = used[np.argsort((sizes * len(sizes) + np.arange(len(sizes)))[cluster[used]], kind="stable")]
        sizes = np.sort(sizes[sizes > 0])
        self.edges = np.append(0, sizes.cumsum())
        # In these coordinates M is the identity.
        self.root = np.linalg.cholesky((inverse + inverse.T) / 2)
        self.columns = design.take(self.order, axis=1).T @ self.root
        self.middle = -np.eye(len(design))
        self.unit_variance = np.eye(len(design))
        if weight is not None and not _only_selects(weight):
            weighted = self.columns * weight[self.order, None]
            self.columns = np.hstack([self.columns, weighted])
            self.middle = _middle(weighted.T, np.eye(len(design)))
            self.unit_variance = weighted.T @ weighted
        self.adjusted = np.empty((len(used), len(design)))
        tolerance = _rounding(inverse, len(used))
        start = 0
        for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
            end = start + size * count
            step = size * max(1, _VALUES_AT_ONCE // (size * len(design)))
            for first in range(start, end, step):
                rows = slice(first, min(first + step, end))
                stack = self.columns[rows].reshape(-1, size, len(self.middle))
                self.adjusted[rows] = self._adjust(stack, tolerance).reshape(-1, len(design))
            start = end

    def _adjust(self, stack: Floats, tolerance: float) -> Floats:
        """B_gg^(−1/2)·W_g·X_g for each U_g of the stack, by way of a square matrix on the shorter side of U_g."""
        width = len(self.root)
        if stack.shape[2] > width:
            basis, factor = np.linalg.qr(stack)
            leverage = -factor @ self.middle @ factor.swapaxes(1, 2)
            return np.asarray(basis @ (_complement_roots(leverage, tolerance) @ factor[..., width:]))
        if stack.shape[1] <= width:
            return np.asarray(_complement_roots(stack @ stack.swapaxes(1, 2), tolerance) @ stack)
        return np.asarray(stack @ _complement_roots(stack.swapaxes(1, 2) @ stack, tolerance))

    def _totals(self, values: Floats, columns: Floats) -> Floats:
        """Σ values·columns over each cluster's rows, which are in sorted order."""
        from scipy.sparse import csr_array

        return np.asarray(csr_array((values, np.arange(len(values)), self.edges)) @ columns)

    def covariance(self, contrasts: Floats, residuals: Floats, others: Floats) -> Floats:
        """Of the contrasts, which are rows, in the two regressions that left these residuals."""

        def influence(values: Floats) -> Floats:
            return np.asarray(self._totals(values[self.order], self.adjusted) @ (contrasts @ self.root).T)

        first = influence(residuals)
        return np.asarray(first.T @ (first if others is residuals else influence(others)))

    def degrees_of_freedom(self, contrasts: Floats) -> Floats:
        """For each contrast, or NaN if it rests on something that varies in only one cluster."""
        found = np.full(len(contrasts), np.nan)
        for j, contrast in enumerate(contrasts @ self.root):
            moments = _Moments(self.middle, contrast @ self.unit_variance @ contrast)
            squares, diagonal, totals = self._by_cluster(self.adjusted @ contrast)
            moments.add(squares, diagonal, totals.T)
            found[j] = moments.degrees_of_freedom()
        return found

    def shrinkage(self, contrast: Floats) -> float:
        """The mean of the unadjusted sandwich over the contrast's true variance, if errors are independent."""
        squares, diagonal, _ = self._by_cluster(self.columns[:, -len(self.root) :] @ (contrast @ self.root))
        return float(diagonal.sum() / squares.sum())

    def _by_cluster(self, adjusted: Floats) -> tuple[Floats, Floats, Floats]:
        """For each cluster, a_g'a_g, P_gg and U_g'a_g."""
        squares = np.add.reduceat(adjusted**2, self.edges[:-1])
        totals = self._totals(adjusted, self.columns)
        return squares, squares + np.einsum("ij,ij->i", totals @ self.middle, totals), totals


class _Moments:
    """The sums that give tr(P) and tr(P²), where P = diag(a_g'a_g) + T'·C·T and T has the columns U_g'a_g.

    The squares off the diagonal sum to tr((C·T·T')²) less those of T'·C·T's own diagonal. For the few heavy units,
    whose leverage is near 1, that difference would be all rounding, so their entries are summed directly.
    """

    def __init__(self, middle: Floats, variance: float = 0.0) -> None:
        self.middle, self.variance = middle, variance  # C and k'k
        self.trace = self.diagonal_squares = 0.0
        self.gram = np.zeros_like(middle)
        self.heavy: list[Floats] = []

    def add(self, squares: Floats, diagonal: Floats, totals: Floats) -> None:
        """Take in some rows' or clusters' a_g'a_g, P_gg and U_g'a_g."""
        low_rank = diagonal - squares
        heavy = diagonal < 0.01 * squares
        if heavy.any():
            self.heavy.append(totals[:, heavy])
            low_rank = low_rank[~heavy]
            totals = totals[:, ~heavy]
        self.trace += diagonal.sum()
        self.diagonal_squares += float(diagonal @ diagonal - low_rank @ low_rank)
        self.gram += totals @ totals.T

    def degrees_of_freedom(self) -> float:
        """NaN if the variance estimate misses part of the variance."""
        if not self.trace > (1 - _UNSEEN_SHARE) * self.variance:
            return math.nan
        product = self.middle @ self.gram
        squares = self.diagonal_squares + (product * product.T).sum()
        if self.heavy:
            heavy = np.hstack(self.heavy)
            turned = self.middle @ heavy
            squares += 2 * ((self.gram @ turned) * turned).sum() + 2 * (np.triu(heavy.T @ turned, 1) ** 2).sum()
        return float(self.trace**2 / squares)


def row_chunks(columns: Floats) -> Iterator[slice]:
    """Ranges of the data's rows, which lie along the second axis, that fit the processor's cache."""
    step = max(256, _VALUES_AT_ONCE // len(columns))
    return (slice(start, start + step) for start in range(0, columns.shape[1], step))


def _middle(weighted: Floats, inverse: Floats) -> Floats:
    """C, for U = (X, WX)."""
    return np.block([[inverse @ (weighted @ weighted.T) @ inverse, -inverse], [-inverse, 0 * inverse]])


def _only_selects(weight: Floats) -> bool:
    return bool(((weight == 0) | (weight == 1)).all())


def _rounding(inverse: Floats, rows: int) -> float:
    """How far from 1 a leverage of 1 may be computed. It grows with the collinearity of the standardised design."""
    return max(1e-10, 1e-14 * rows * float(inverse.diagonal().max()))


def quadratic_forms(columns: Floats, matrix: Floats) -> Floats:
    """x'·matrix·x for each of the data's rows x, which lie along the second axis."""
    return np.asarray(np.einsum("ij,ij->j", matrix @ columns, columns))


def _inverse_roots(values: Floats, tolerance: float) -> Floats:
    """1/√value, or 0 for a value that is 0 but for rounding."""
    roots = np.sqrt(np.maximum(values, tolerance))
    return np.divide(values > tolerance, roots, out=roots)


def _complement_roots(stack: Floats, tolerance: float) -> Floats:
    """(I − S)^(−1/2) for each symmetric S of the stack.

    Leverages sum to the number of coefficients, so among many clusters nearly all are small. For those the binomial
    series reaches full precision in a few products, which is much quicker than finding eigenvalues.
    """
    norms = np.sqrt(np.einsum("gij,gij->g", stack, stack))
    identity = np.eye(stack.shape[1])
    found = np.empty_like(stack)
    small = norms < _SMALL_LEVERAGE
    if small.any():
        matrices = stack[small]
        terms = math.ceil(-16 / math.log10(max(norms[small].max(), 1e-16)))
        series = identity + matrices * (1 - 0.5 / terms)
        for k in range(terms - 1, 0, -1):
            series = identity + matrices @ series * (1 - 0.5 / k)
        found[small] = series
    if not small.all():
        values, axes = np.linalg.eigh(stack[~small])
        found[~small] = (axes * _inverse_roots(1 - values, tolerance)[:, None]) @ axes.swapaxes(1, 2)
    return found
