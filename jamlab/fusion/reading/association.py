"""Test whether a column's values go with the outcome, at like levels.

The test is exact whatever the curve: within each level the successes are dealt out afresh among the values, and the
table is ranked among those dealt. Values that share few levels can be compared only through a curve, so for them a
logistic curve stands in, and its misfit counts against the column.
"""

from typing import NamedTuple

import numpy as np

from jamlab.fusion.reading.columns import Codes, ranks
from jamlab.fusion.records import Array

DEALS = 999
_BAND_TRIALS, _MAX_BANDS = 5, 100  # neighbouring levels with few trials count as one
_MAX_CELLS = 5000
_MAX_DEALT = 1e8  # NumPy deals from fewer than 1e9 trials
_GROUP_LEVEL = 0.1


class Classes(NamedTuple):
    codes: Codes  # of each row, from 0; -1 leaves the row out
    scores: Array | None = None  # of each class, if they have an order


class Comparison(NamedTuple):
    p_value: float
    apart: bool  # whether most trials share no level with those of another class


def compare(
    levels: Array, successes: Array, trials: Array, classes: Classes, groups: Codes | None = None
) -> Comparison:
    """How often classes without an effect would differ as much. The order of the rows changes nothing."""
    rows = classes.codes >= 0
    levels, successes, trials, codes = levels[rows], successes[rows], trials[rows], classes.codes[rows]
    groups = None if groups is None or not groups.any() else groups[rows]
    bands = _bands(levels, trials)
    won, tried, moments = (_table(codes, bands, each) for each in (successes, trials, trials * levels))
    sizes = tried.sum(axis=1)
    information, most = _information(tried), sizes * (1 - sizes / sizes.sum())
    apart = information < most / 2

    strata, crossed = bands, False
    if groups is not None and ((finer := ranks(groups, bands)).max() + 1) * sizes.size <= 20 * _MAX_CELLS:
        counts = _table(codes, finer, trials)
        if np.count_nonzero(counts) <= _MAX_CELLS and _information(counts).sum() > information.sum() / 2 > 0:
            strata, crossed = finer, True
    places = np.zeros(strata.max() + 1)
    places[strata] = bands
    random = np.random.default_rng(0)
    excess, tilt = _dealt(_table(codes, strata, successes), _table(codes, strata, trials), places, random)
    statistics = [*_statistics(excess, classes.scores), _statistics(tilt, None)[0]]

    filled = tried > 0
    cell_levels, chances = moments[filled] / tried[filled], np.zeros_like(tried)
    if apart.any() or groups is not None:
        chances[filled], design = _logistic_fit(cell_levels, won[filled], tried[filled])
    if apart.any():
        members = np.nonzero(filled)[0][:, None] == np.flatnonzero(apart)
        excess = _off_curve(won[filled], tried[filled], chances[filled], design, members, random)
        statistics += _statistics(excess, None if classes.scores is None else classes.scores[apart])
    strongest = _standardised(np.column_stack(statistics)).max(axis=1)
    p_value = float(np.mean(strongest >= strongest[0] - 1e-9))
    if groups is not None and not crossed and p_value < _GROUP_LEVEL:
        expected = chances[codes, bands]
        residuals, weights = successes - trials * expected, trials * expected * (1 - expected)
        if (among_groups := _among_groups(residuals, weights, Classes(codes, classes.scores), groups)) > _GROUP_LEVEL:
            p_value = among_groups
    return Comparison(p_value, bool(information.sum() < most.sum() / 2))


def _bands(levels: Array, trials: Array) -> Codes:
    codes = ranks(levels)
    sizes = np.bincount(codes, trials)
    width = max(_BAND_TRIALS, sizes.sum() / _MAX_BANDS if sizes.size > _MAX_BANDS else 0)
    return ranks((np.cumsum(sizes) - sizes / 2) // width)[codes]


def _table(rows: Codes, columns: Codes, counts: Array) -> Array:
    shape = rows.max() + 1, columns.max() + 1
    return np.bincount(rows * shape[1] + columns, counts, shape[0] * shape[1]).reshape(shape).astype(float)


def _information(tried: Array) -> Array:
    """For each class, how many of its trials can be set against others in their stratum."""
    return (tried * (1 - tried / tried.sum(axis=0))).sum(axis=1)


def _dealt(won: Array, tried: Array, places: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Each class's successes beyond its share, and their trend with level: as seen in row 0, then as dealt."""
    scale = np.minimum(1, _MAX_DEALT / tried.sum(axis=0))
    won, lost = (np.round(each * scale).astype(np.int64) for each in (won, tried - won))
    counts = won + lost
    rates = won.sum(axis=0) / counts.sum(axis=0)
    good, bad = (np.tile(each.sum(axis=0), (DEALS, 1)) for each in (won, lost))
    excess, tilt = np.zeros((2, DEALS + 1, len(won)))
    for index, sizes in enumerate(counts):
        if (mixed := np.flatnonzero((sizes > 0) & (rates > 0) & (rates < 1))).size:
            dealt = random.hypergeometric(good[:, mixed], bad[:, mixed], sizes[mixed])
            good[:, mixed] -= dealt
            bad[:, mixed] -= sizes[mixed] - dealt
            beyond = np.vstack([won[index, mixed], dealt]) - (sizes * rates)[mixed]
            excess[:, index] = beyond.sum(axis=1)
            tilt[:, index] = beyond @ (
                places[mixed] - np.average(places[mixed], weights=(sizes * rates * (1 - rates))[mixed])
            )
    return excess, tilt


def _logistic_fit(levels: Array, won: Array, tried: Array) -> tuple[Array, Array]:
    """The fitted chances and the design matrix. Half a success and half a failure keep the fit finite."""
    centred = levels - np.average(levels, weights=tried)
    design = np.column_stack([np.ones_like(levels), centred / (abs(centred).max() or 1)])
    won, tried = won + 0.5 * tried / tried.sum(), tried + tried / tried.sum()
    chances = (won + 0.5) / (tried + 1)
    for _ in range(30):
        weights = tried * chances * (1 - chances)
        working = np.log(chances / (1 - chances)) + (won - tried * chances) / weights
        line = np.linalg.lstsq(design.T @ (weights[:, None] * design), design.T @ (weights * working))[0]
        chances = 1 / (1 + np.exp(-np.clip(design @ line, -25, 25)))
    return chances, design


def _off_curve(
    won: Array, tried: Array, chances: Array, design: Array, members: Array, random: np.random.Generator
) -> Array:
    """Each class's successes beyond what a refitted curve gives it: as seen in row 0, then as drawn from the curve."""
    root = np.sqrt(tried * chances * (1 - chances))[:, None]
    contrasts = members - design @ np.linalg.lstsq(root * design, root * members)[0]
    drawn = random.binomial(tried.astype(np.int64), chances, (DEALS, tried.size))
    return (np.vstack([won, drawn]) - tried * chances) @ contrasts


def _statistics(excess: Array, scores: Array | None) -> list[Array]:
    """Large where all classes differ, where one does, and where they follow their order."""
    z = _standardised(excess)
    statistics = [np.sqrt((z**2).sum(axis=1)), abs(z).max(axis=1)]
    return statistics if scores is None else [*statistics, abs(excess @ scores)]


def _standardised(values: Array) -> Array:
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(spread > 1e-6, spread, np.inf)


def _among_groups(residuals: Array, weights: Array, classes: Classes, groups: Codes) -> float:
    """The p-value of an F test of the classes against the groups' own scatter; 0 if that cannot be measured."""
    from scipy.special import fdtrc

    def explained(codes: Codes) -> float:
        return float((np.bincount(codes, residuals) ** 2 / np.bincount(codes, weights)).sum())

    units = ranks(groups, classes.codes)
    total, common = explained(units), explained(np.zeros_like(units))
    models = [(explained(classes.codes), int(classes.codes.max()))]
    if classes.scores is not None:
        scores = classes.scores[classes.codes] - np.average(classes.scores[classes.codes], weights=weights)
        models.append((common + float((scores @ residuals) ** 2 / (weights @ scores**2)), 1))
    p_values = []
    for fitted, terms in models:
        if (spare := int(units.max()) - terms) > 0:
            scatter = max((total - fitted) / spare, 1e-9)
            p_values.append(fdtrc(terms, spare, max(fitted - common, 0) / terms / scatter))
    return min(p_values, default=0.0)
