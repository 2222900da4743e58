"""The truncated singular value decomposition of a sparse matrix."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def right_singular_vectors(matrix: "csr_array", count: int) -> np.ndarray:
    """The leading right singular vectors, (columns, count), by randomized SVD (Halko et al. 2011); 0 past the rank."""
    matrix = matrix.astype(np.float32)
    directions = np.zeros((matrix.shape[1], count))
    if not matrix.nnz:
        return directions
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], count + 8), np.float32)
    for _ in range(2):  # power iterations
        basis = _orthonormal(matrix.T @ (matrix @ basis))
    projected = (matrix @ basis).astype(float)
    _, rotation = np.linalg.eigh(projected.T @ projected)
    leading = basis @ rotation[:, ::-1][:, :count]
    directions[:, : leading.shape[1]] = leading
    return directions


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns' span, from their Gram matrix. For a tall matrix it is faster than QR."""
    columns = columns.astype(float)
    values, vectors = np.linalg.eigh(columns.T @ columns)
    is_kept = values > 1e-12 * values[-1]
    return np.asarray(columns @ (vectors[:, is_kept] / np.sqrt(values[is_kept])), np.float32)
