"""The yardstick: a plain least-squares ARX model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

LAGS = range(8, 17)


class Arx:
    """Each output from the last rows of all outputs and inputs, with as many lags as BIC prefers."""

    def __init__(self, table: pd.DataFrame, outputs: Sequence[str], inputs: Sequence[str]) -> None:
        self.outputs, self._columns = list(outputs), [*outputs, *inputs]
        values = table[self._columns].to_numpy(float)
        windows = sliding_window_view(values[:-1], max(LAGS), axis=0)
        targets = values[max(LAGS) :, : len(outputs)]
        rows, fits = len(targets), []
        for lags in LAGS:
            regressors = np.column_stack([windows[..., -lags:].reshape(rows, -1), np.ones(rows)])
            weights = np.linalg.lstsq(regressors, targets)[0]
            residuals = targets - regressors @ weights
            bic = rows * np.linalg.slogdet(residuals.T @ residuals / rows)[1] + weights.size * np.log(rows)
            fits.append((bic, lags, weights))
        _, self.lags, self._weights = min(fits)

    def simulate(self, table: pd.DataFrame, warmup: int) -> pd.DataFrame:
        values, outputs = table[self._columns].to_numpy(float, copy=True), len(self.outputs)
        for row in range(warmup, len(values)):
            values[row, :outputs] = np.append(values[row - self.lags : row].T, 1) @ self._weights
        return pd.DataFrame(values[:, :outputs], table.index, self.outputs)
