"""Means with their 95% confidence intervals, which treat the cases as a random sample."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

from agents_kit._values.evals import Score

_Z = NormalDist().inv_cdf(0.975)
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
"""The 97.5% quantiles of Student's t, from one degree of freedom up."""


def score_of(values: Sequence[float | None]) -> Score:
    """A missing value counts as 0, so that failing on hard cases cannot raise a mean."""
    numbers = [value or 0.0 for value in values]
    mean, errors = fmean(numbers), sum(value is None for value in values)
    if all(0 <= number <= 1 for number in numbers):
        low, high = _wilson(mean, len(numbers))
    elif len(numbers) > 1:
        margin = _t_quantile(len(numbers) - 1) * stdev(numbers) / math.sqrt(len(numbers))
        low, high = mean - margin, mean + margin
    else:
        return Score(mean=mean, errors=errors)
    return Score(mean=mean, low=low, high=high, errors=errors)


def _wilson(mean: float, count: int) -> tuple[float, float]:
    """Passes and fails vary the most that scores from 0 to 1 can, so for fractions it is on the wide side."""
    weight = _Z**2 / count
    centre = (mean + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * mean * (1 - mean) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(mean, centre - margin)), min(1.0, max(mean, centre + margin))


def _t_quantile(freedom: int) -> float:
    """Beyond the table, the Cornish-Fisher expansion is within 0.003."""
    if freedom <= len(_T):
        return _T[freedom - 1]
    return _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
