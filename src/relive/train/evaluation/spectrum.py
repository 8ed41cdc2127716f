"""Compares a learned Laplacian representation with the exact one of a grid."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relive.core.nested import Array

_SAME_EIGENVALUE = 1e-8


class Spectrum(NamedTuple):
    """Vectors are unit columns [cells, d]. Each exact one is the nearest in its eigenspace to the learned one."""

    learned: Array
    exact: Array
    estimates: Array
    eigenvalues: Array

    @property
    def similarities(self) -> Array:
        return (self.learned * self.exact).sum(0)

    def summary(self) -> dict[str, float]:
        error = np.abs(self.estimates - self.eigenvalues).mean()
        return {"cosine_similarity": float(self.similarities.mean()), "eigenvalue_error": float(error)}


def has_spectrum(policy: Any, env: Any) -> bool:
    return hasattr(policy, "represent") and hasattr(env, "transition_matrix")


def compare_spectrum(policy: Any, env: Any) -> Spectrum:
    """`env` has `all_observations` and a symmetric `transition_matrix()`."""
    walk = env.transition_matrix()
    eigenvalues, vectors = np.linalg.eigh(np.eye(len(walk)) - (walk + walk.T) / 2)
    learned = _unit(policy.represent(env.all_observations).astype(np.float64))[:, : len(walk)]
    count, exact = learned.shape[1], np.empty_like(learned)
    begin = 0
    while begin < count:
        members = np.flatnonzero(np.abs(eigenvalues - eigenvalues[begin]) < _SAME_EIGENVALUE)
        group = slice(begin, min(members[-1] + 1, count))
        # The best orthonormal basis of the eigenspace, so that two copies of one vector cannot both score.
        left, _, right = np.linalg.svd(vectors[:, members].T @ learned[:, group], full_matrices=False)
        exact[:, group], begin = vectors[:, members] @ left @ right, group.stop
    return Spectrum(learned, exact, policy.eigenvalues()[:count], eigenvalues[:count].clip(0))


def plot_spectrum(spectrum: Spectrum, walls: Array, path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    count, colours = len(spectrum.eigenvalues), colormaps["RdBu_r"].with_extremes(bad="0.3")
    figure = Figure(figsize=(1.4 * count + 0.4, 3.7), layout="constrained")
    axes = figure.subplots(2, count, squeeze=False)
    for column in range(count):
        bound = np.abs(spectrum.exact[:, column]).max()
        titles = (
            f"cos {spectrum.similarities[column]:.3f}\nλ ≈ {spectrum.estimates[column]:.4f}",
            f"λ = {spectrum.eigenvalues[column]:.4f}",
        )
        for row, vectors in enumerate((spectrum.learned, spectrum.exact)):
            picture = np.full(walls.shape, np.nan)
            picture[~walls] = vectors[:, column]
            axes[row, column].imshow(picture, cmap=colours, vmin=-bound, vmax=bound)
            axes[row, column].set(xticks=[], yticks=[], ylabel="" if column else ("learned", "exact")[row])
            axes[row, column].set_title(titles[row], fontsize=9)
    figure.savefig(path, dpi=100)


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-30)
