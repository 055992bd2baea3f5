"""Recursive least squares as the textbooks write it. The state is P with beta as one more row."""

import numpy as np


def start(terms: int) -> np.ndarray:
    return np.vstack([1e6 * np.eye(terms), np.zeros(terms)])


def update(state: np.ndarray, x: np.ndarray, y: float) -> np.ndarray:
    """Changes `state` in place, and returns beta."""
    inverse, beta = state[:-1], state[-1]
    spread = inverse @ x
    gain = spread / (1 + x @ spread)
    inverse -= np.outer(gain, spread)
    beta += gain * (y - x @ beta)
    return beta
