"""Ridge regression on one-hot targets, and each photo's scores had its group been left out.

With features X, targets Y and the hat matrix H = X(XᵀX + λI)⁻¹Xᵀ, leaving out the rows g gives them
the scores Y_g − (I − H_gg)⁻¹(Y − HY)_g. So one fit stands for a fit without each group.

X gets a constant column. Features that were centred on these very photos sum to 0, so without it a
photo's label could be read off the class counts of the others.
"""

import tempfile
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy.linalg import blas, lapack

from chrf_jax.utils import files

BLOCK = 1024  # rows or columns of the features that are in memory at once
CONSTANT = 0.25  # beside features of unit length
DOUBLE_UP_TO = 6000  # a larger matrix is factorised in float32, which halves time and memory


class Fold(NamedTuple):
    """Both count among the labelled photos."""

    own: np.ndarray  # the photos that it answers
    left_out: np.ndarray  # those, and then their neighbours


class Ridge:
    """Factorises XXᵀ or XᵀX, whichever is smaller. So beyond D photos, only the time grows."""

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        classes: int,
        penalty: float,
        priors: np.ndarray | None = None,
    ) -> None:
        """features: [photos, D], which may lie on disk. labels: [photos]; −1 leaves a photo out.

        priors: [photos, classes], scores that are known beforehand. It learns what to add to them.
        """
        self._priors = priors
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

    def left_out(
        self, groups: ArrayLike, neighbours: Mapping[int, np.ndarray] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers of some labelled photos, and their scores [n, classes], until all have come.

        groups: [photos], equal for photos that are left out together.
        neighbours: for a group, the numbers of other labelled photos that are left out with it.
        """
        folds = self._folds(np.asarray(groups)[self._rows], neighbours or {})
        for batch in _in_batches(folds):
            errors = self._dual_errors(batch) if self._dual else self._primal_errors(batch)
            own = [error[: len(fold.own)] for fold, error in zip(batch, errors, strict=True)]
            rows = np.concatenate([fold.own for fold in batch])
            yield self._rows[rows], self._one_hot(rows) - np.concatenate(own)

    def _folds(self, groups: np.ndarray, neighbours: Mapping[int, np.ndarray]) -> list[Fold]:
        """Class by class, so that the folds of a batch share their neighbours."""
        names, numbers = np.unique(groups, return_inverse=True)
        members = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
        folds = []
        for name, own in zip(names.tolist(), members, strict=True):
            others = np.searchsorted(self._rows, neighbours.get(name, []))
            folds.append(Fold(own, np.concatenate([own, others])))
        return sorted(folds, key=lambda fold: self._labels[fold.own[0]])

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
        if self._priors is None:
            return self._one_hot(rows)
        return self._one_hot(rows) - self._priors[self._rows[rows]].astype(self._dtype)

    def _one_hot(self, rows: np.ndarray | slice) -> np.ndarray:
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
            if self._priors is not None:
                sums -= self._priors[self._rows[rows]].astype(self._dtype).T @ block
        return self._solve(sums.T).astype(np.float32, copy=False)

    def _dual_errors(self, folds: list[Fold]) -> Iterator[np.ndarray]:
        for _, rows in folds:
            inverse = self._inverse[np.minimum.outer(rows, rows), np.maximum.outer(rows, rows)]
            yield np.linalg.solve(inverse, self._coefficients[rows])

    def _primal_errors(self, folds: list[Fold]) -> Iterator[np.ndarray]:
        """H_gg = ZZᵀ, where Z is the fold's features over the Cholesky factor."""
        needed = np.unique(np.concatenate([fold.left_out for fold in folds]))
        x = self._read(needed, slice(0, self._width))
        residuals = self._targets(needed) - x @ self._weights
        whole = scipy.linalg.solve_triangular(self._factor, x.T, "T", check_finite=False).T
        for fold in folds:
            places = np.searchsorted(needed, fold.left_out)
            z, residual = whole[places], residuals[places]
            unit = np.eye(min(z.shape), dtype=self._dtype)
            if len(z) == len(unit):
                yield np.linalg.solve(unit - z @ z.T, residual)
            else:  # Woodbury's identity, for a fold with more photos than features
                yield residual + z @ np.linalg.solve(unit - z.T @ z, z.T @ residual)


def _in_batches(folds: list[Fold]) -> Iterator[list[Fold]]:
    """Each batch leaves out about `BLOCK` photos in all."""
    batch, rows = [], set[int]()
    for fold in folds:
        batch.append(fold)
        rows.update(fold.left_out.tolist())
        if len(rows) >= BLOCK or fold is folds[-1]:
            yield batch
            batch, rows = [], set()


def on_disk(rows: int, columns: int) -> np.ndarray:
    """Zeros in float16, in a file of the cache that goes when they do."""
    folder = files.cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        row = bytes(2 * columns)
        # Written now, so that a full disk is an error here and not a crash later.
        file.writelines(row for _ in range(rows))
        file.flush()
        return np.memmap(file, np.float16, "r+", shape=(rows, columns))
