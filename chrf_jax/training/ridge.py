"""Ridge regression on one-hot targets, and each photo's scores had its group been left out.

With features X, targets Y and the hat matrix H = X(XᵀX + λI)⁻¹Xᵀ, leaving out the rows g gives them
the scores Y_g − (I − H_gg)⁻¹(Y − HY)_g. So one fit stands for a fit without each group.

X gets a constant column. Features that were centred on these very photos sum to 0, so without it a
photo's label could be read off the class counts of the others.
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy.linalg import blas, lapack

BLOCK = 1024  # rows or columns of the features that are in memory at once
CONSTANT = 0.25  # beside features of unit length
DOUBLE_UP_TO = 6000  # a larger matrix is factorised in float32, which halves time and memory


class Ridge:
    """Factorises XXᵀ or XᵀX, whichever is smaller. So beyond D photos, only the time grows."""

    def __init__(
        self, features: np.ndarray, labels: np.ndarray, classes: int, penalty: float
    ) -> None:
        """features: [photos, D], which may lie on disk. labels: [photos]; −1 leaves a photo out."""
        self._features, self._rows = features, np.flatnonzero(labels >= 0)
        self._labels, self._classes = labels[self._rows], classes
        count, width = len(self._rows), features.shape[1] + 1
        self._width = width
        self._dual, side = count <= width, min(count, width)
        self._dtype = np.dtype(np.float64 if side <= DOUBLE_UP_TO else np.float32)
        gram = np.zeros((side, side), self._dtype, order="F")
        for _, block in self._blocks():
            syrk = blas.get_blas_funcs("syrk", [gram])
            gram = syrk(1, block.T, 1, gram, trans=self._dual, overwrite_c=True)
        gram[np.diag_indices(side)] += penalty
        self._factor = scipy.linalg.cholesky(gram, overwrite_a=True, check_finite=False)
        self._weights = self._solve_dual() if self._dual else self._solve_primal()
        self.kernel, self.bias = self._weights[:-1], CONSTANT * self._weights[-1]  # [D, K] and [K]

    def left_out(self, groups: ArrayLike) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers of some labelled photos, and their scores [n, classes], until all have come.

        groups: [photos], equal for photos that are left out together.
        """
        numbers = np.unique(np.asarray(groups)[self._rows], return_inverse=True)[1]
        order, ends = np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()
        start = 0
        for cuts in np.split(ends, np.flatnonzero(np.diff(ends // BLOCK)) + 1):
            rows, cuts, start = order[start : cuts[-1]], cuts[:-1] - start, cuts[-1]
            errors = (
                self._dual_errors(rows, cuts) if self._dual else self._primal_errors(rows, cuts)
            )
            yield self._rows[rows], self._targets(rows) - np.concatenate(list(errors))

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Of columns for the dual, and of rows for the primal."""
        for start in range(0, self._width if self._dual else len(self._rows), BLOCK):
            part, whole = slice(start, start + BLOCK), slice(0, self._width)
            yield part, self._read(slice(None), part) if self._dual else self._read(part, whole)

    def _read(self, rows: np.ndarray | slice, columns: slice) -> np.ndarray:
        block = self._features[self._rows[rows], columns].astype(self._dtype)
        return np.pad(
            block, [(0, 0), (0, int(columns.stop >= self._width))], constant_values=CONSTANT
        )

    def _targets(self, rows: np.ndarray | slice) -> np.ndarray:
        return (self._labels[rows, None] == np.arange(self._classes)).astype(self._dtype)

    def _solve(self, right: np.ndarray) -> np.ndarray:
        factor = self._factor, False
        return scipy.linalg.cho_solve(factor, right, overwrite_b=True, check_finite=False)

    def _solve_dual(self) -> np.ndarray:
        """W = XᵀA, with A = GY and G = (XXᵀ + λI)⁻¹. Then λA = Y − HY, and λG = I − H."""
        self._coefficients = self._solve(self._targets(slice(None)))
        invert = lapack.get_lapack_funcs("potri", [self._factor])
        self._inverse, _ = invert(self._factor, overwrite_c=True)  # only its upper triangle
        weights = np.empty((self._width, self._classes), np.float32)
        for columns, block in self._blocks():
            weights[columns] = block.T @ self._coefficients
        return weights

    def _solve_primal(self) -> np.ndarray:
        sums = np.zeros((self._classes, self._width), self._dtype)
        for rows, block in self._blocks():
            for label, row in zip(self._labels[rows], block, strict=True):
                sums[label] += row
        return self._solve(sums.T).astype(np.float32, copy=False)

    def _dual_errors(self, rows: np.ndarray, cuts: np.ndarray) -> Iterator[np.ndarray]:
        for group in np.split(rows, cuts):
            upper = self._inverse[np.ix_(group, group)]
            yield np.linalg.solve(upper + np.triu(upper, 1).T, self._coefficients[group])

    def _primal_errors(self, rows: np.ndarray, cuts: np.ndarray) -> Iterator[np.ndarray]:
        """H_gg = ZZᵀ, where Z is the group's features over the Cholesky factor."""
        x = self._read(rows, slice(0, self._width))
        residuals = self._targets(rows) - x @ self._weights
        whole = scipy.linalg.solve_triangular(self._factor, x.T, "T", check_finite=False).T
        for z, residual in zip(np.split(whole, cuts), np.split(residuals, cuts), strict=True):
            unit = np.eye(min(z.shape), dtype=self._dtype)
            if len(z) == len(unit):
                yield np.linalg.solve(unit - z @ z.T, residual)
            else:  # Woodbury's identity, for a group with more photos than features
                yield residual + z @ np.linalg.solve(unit - z.T @ z, z.T @ residual)
