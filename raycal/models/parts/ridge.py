"""Linear regression that finds its own penalty."""

import numpy as np

# Shares of the inputs' mean variance. The last one as good as drops the inputs.
PENALTIES = (1e-7, 1e-5, 1e-3, 1e-2, 1e-1, 1.0, 1e6)


def ridge(inputs: np.ndarray, outputs: np.ndarray, least_penalty: float = 0.0) -> np.ndarray:
    """The slopes [..., p, q] from inputs [..., n, p] to outputs [..., n, q], beside a free intercept.

    Each output takes the penalty that generalised cross-validation prefers, so a smooth one is fitted
    closely and a noisy one is not.
    """
    x, y = (values - values.mean(-2, dtype=float, keepdims=True) for values in (inputs, outputs))
    spreads, axes = np.linalg.eigh(x.mT @ x)
    spreads = np.maximum(spreads, 0)[..., None]
    unit = spreads.mean(-2, keepdims=True) + 1e-12
    along = axes.mT @ (x.mT @ y)
    total = np.square(y).sum(-2, keepdims=True)
    best, slopes = np.full_like(total, np.inf), np.zeros_like(along)
    for penalty in (penalty for penalty in PENALTIES if penalty >= least_penalty):
        damped = spreads + penalty * unit
        trial = along / damped
        left = total - (trial * (2 * along - trial * spreads)).sum(-2, keepdims=True)
        freedom = x.shape[-2] - 1 - (spreads / damped).sum(-2, keepdims=True)
        score = np.where(freedom > 1, left / np.maximum(freedom, 1) ** 2, np.inf)
        best, slopes = np.minimum(best, score), np.where(score < best, trial, slopes)
    return axes @ slopes
