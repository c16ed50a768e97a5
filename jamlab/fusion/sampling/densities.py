"""Compiled log densities. Working in logs and on counts removes both limits that the paper admits.

They share one file because numba's cache notices a change only in the file that a function is defined in.
Each takes (position, counts, table, constants). `counts` has rows of levels, successes and failures, and
`constants` starts with the link's code, the floor and the ceiling.
"""

import math

import numba

from jamlab.fusion.records import Array

LOGIT, PROBIT, CLOGLOG = range(3)
# Columns of `offset_density`'s table, which has a row for each stage. Those from INFLECTION on are its scratch space.
START, STOP, ANCHOR, INFLECTION, LOG_STEEPNESS, STEEPNESS, LAST_LOCATION, LAST_LIKELIHOOD, STAGE_COLUMNS = range(9)
# Columns of `paper_density`'s table, which has a row for α and one for β.
GRID_START, GRID_STEP, LOWEST_DRAW, HIGHEST_DRAW, TAIL_PRECISION, LOG_DENSITIES = range(6)

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(29, 0, -2))

# None of these allocates, so reference counting would be pure overhead.
_compiled = numba.njit(cache=True, error_model="numpy", _nrt=False)


@numba.njit(cache=True, error_model="numpy", _nrt=False, fastmath={"reassoc", "contract", "nsz", "nnan"})
def _logit_log_likelihood(levels: Array, successes: Array, failures: Array, intercept: float, slope: float) -> float:
    """Series stand in for exp and log1p, to 1e-14, because calls to those would keep the loop from vectorising."""
    total = 0.0
    for index in range(levels.size):
        score = intercept + slope * levels[index]
        size = abs(score)
        reduced = min(size, 40.0) * (-1 / 64)
        tail = 0.0
        for coefficient in _EXP_SERIES:
            tail = tail * reduced + coefficient
        for _ in range(6):
            tail *= tail
        ratio = tail / (2 + tail)  # log1p(t) = 2 atanh(t / (2 + t))
        square = ratio * ratio
        series = 0.0
        for coefficient in _ATANH_SERIES:
            series = series * square + coefficient
        won, lost = successes[index], failures[index]
        total -= (won + lost) * ratio * series + size * (lost if score > 0 else won)
    return total


@_compiled
def _log_link(link: float, score: float) -> tuple[float, float]:
    """log F and log (1 - F), finite however far out the score lies."""
    if link == CLOGLOG:
        hazard = math.exp(min(score, 30.0)) * (1 + max(score - 30, 0.0))
        return (math.log(-math.expm1(-hazard)) if score > -30 else score), -hazard
    size = abs(score)
    if link == LOGIT:
        near = -math.log1p(math.exp(-size))
        far = near - size
    else:
        tail = 0.5 * math.erfc(size / math.sqrt(2))
        near = math.log1p(-tail)
        far = math.log(tail) if size < 37 else -0.5 * size * size - math.log(size * math.sqrt(2 * math.pi))
    return (near, far) if score > 0 else (far, near)


@_compiled
def log_likelihood(counts: Array, start: int, stop: int, intercept: float, slope: float, constants: Array) -> float:
    """Of the levels from `start` to `stop`, whose scores are intercept + slope × level."""
    link, floor, ceiling = constants[0], constants[1], constants[2]
    levels, successes, failures = counts[0][start:stop], counts[1][start:stop], counts[2][start:stop]
    if link == LOGIT and floor == 0 and ceiling == 1:
        return _logit_log_likelihood(levels, successes, failures, intercept, slope)
    reach = ceiling - floor
    log_reach = math.log(reach)
    total = 0.0
    for index in range(levels.size):
        log_won, log_lost = _log_link(link, intercept + slope * levels[index])
        log_won = math.log(floor + reach * math.exp(log_won)) if floor > 0 else log_reach + log_won
        log_lost = math.log(1 - ceiling + reach * math.exp(log_lost)) if ceiling < 1 else log_reach + log_lost
        total += successes[index] * log_won + failures[index] * log_lost
    return total


@_compiled
def _student(value: float, scale: float) -> float:
    """Student's t density with 4 degrees of freedom, up to a constant."""
    base = 1 + 0.25 * (value / scale) ** 2
    return 1 / (scale * base * base * math.sqrt(base))


@_compiled
def _offset_prior(table: Array, stage: int, other: int, prior: Array) -> float:
    """Density of the offset between two stages: they are nearly equal, or far off."""
    equal, near_logits, near_slope, far_logits, far_spans, far_slope = prior
    shift = table[stage, INFLECTION] - table[other, INFLECTION]
    tilt = table[stage, LOG_STEEPNESS] - table[other, LOG_STEEPNESS]
    width = 2 / (table[stage, STEEPNESS] + table[other, STEEPNESS])
    near = _student(shift, near_logits * width) * _student(tilt, near_slope)
    far = _student(shift, far_spans + far_logits * width) * _student(tilt, far_slope)
    return equal * near + (1 - equal) * far


@_compiled
def offset_density(position: Array, counts: Array, table: Array, constants: Array) -> float:
    """A curve for each stage, the reference first, tied by `_offset_prior`. See `methods.offsets`."""
    per_logit, usual_log_steepness, log_steepness_sd, shared_error = constants[3:7]
    total = 0.0
    for stage in range(table.shape[0]):
        row = table[stage]
        location, log_steepness = position[2 * stage], position[2 * stage + 1]
        if abs(log_steepness) > 40:
            return -math.inf
        anchored = not math.isnan(row[ANCHOR])
        # Most moves leave some stages where they were.
        if location != row[LAST_LOCATION] or log_steepness != row[LOG_STEEPNESS]:
            steepness = math.exp(log_steepness)
            row[LAST_LOCATION], row[LOG_STEEPNESS], row[STEEPNESS] = location, log_steepness, steepness
            row[INFLECTION] = row[ANCHOR] - location / steepness if anchored else location
            slope = per_logit * steepness
            row[LAST_LIKELIHOOD] = log_likelihood(
                counts, int(row[START]), int(row[STOP]), -slope * row[INFLECTION], slope, constants
            )
        total += row[LAST_LIKELIHOOD] - (log_steepness if anchored else 0.0)  # the Jacobian
    total -= 0.5 * ((position[1] - usual_log_steepness) / log_steepness_sd) ** 2
    prior = _student(table[0, INFLECTION], 1.0)
    if table.shape[0] > 1:
        prior *= _offset_prior(table, 1, 0, constants[7:])
    # Further stages err either each on its own, or together with the next most trusted one.
    separate, shared = 1 - shared_error, shared_error
    for stage in range(2, table.shape[0]):
        separate *= _offset_prior(table, stage, 0, constants[7:])
        shared *= _offset_prior(table, stage, 1, constants[7:])
    return total + math.log(prior * (separate + shared))


@_compiled
def _carried_prior(value: float, row: Array) -> float:
    """A tabulated kernel density. Beyond its grid it falls as the outermost kernel does, at once if that is bounded."""
    place = (value - row[GRID_START]) / row[GRID_STEP]
    last = row.size - LOG_DENSITIES - 1
    if 0 <= place < last:
        cell = int(place)
        left, right = row[LOG_DENSITIES + cell], row[LOG_DENSITIES + cell + 1]
        return left + (place - cell) * (right - left) if min(left, right) > -math.inf else -math.inf
    if math.isinf(row[TAIL_PRECISION]):
        return -math.inf
    cell, centre = (0, row[LOWEST_DRAW]) if place < 0 else (last, row[HIGHEST_DRAW])
    edge = row[GRID_START] + cell * row[GRID_STEP]
    return row[LOG_DENSITIES + cell] - 0.5 * row[TAIL_PRECISION] * ((value - centre) ** 2 - (edge - centre) ** 2)


@_compiled
def paper_density(position: Array, counts: Array, table: Array, constants: Array) -> float:
    """The paper's equations 4 and 7 over (α, β). Without a table the prior is normal, with sd `constants[3]`."""
    alpha, beta = position
    if table.shape[0] == 0:
        prior = -0.5 * (alpha**2 + beta**2) / constants[3] ** 2
    else:
        prior = _carried_prior(alpha, table[0]) + _carried_prior(beta, table[1])
    return prior + log_likelihood(counts, 0, counts.shape[1], -alpha, -beta, constants)
