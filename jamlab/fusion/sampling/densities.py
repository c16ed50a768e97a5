"""Compiled log densities. Working in logs and on counts removes both limits that the paper admits.

They share one file because numba's cache notices a change only in the file that a function is defined in.

`paper_density` and `offset_density` are what the sampler calls. Both take the same four arrays of floats, so that one
compiled sampler serves them, and the names below stand in for the fields of a record:

- `position` is the point at which the density is wanted.
- `counts` has three rows: levels, successes and failures.
- `table` has a row for each part of the model. A density may keep results there from one call to the next.
- `constants` starts with the link's code, the floor and the ceiling.

The tests compare the sampled posteriors with quadrature, so run them after any change here.
"""

import math

import numba

from jamlab.fusion.records import Array

LOGIT, PROBIT, CLOGLOG = range(3)
# Columns of `offset_density`'s table: a row for each stage, then one for each group of the reference's trials.
# A stage's row starts as `constants` does. The columns from INFLECTION on are scratch space.
LINK, FLOOR, CEILING, START, STOP, ANCHOR, GROUP_LOGIT, GROUP_PRECISION = range(8)
INFLECTION, STEEPNESS, LAST_DENSITY, LAST_POSITION = range(8, 12)
# A stage's coordinates at the last call are its location, its log steepness and up to two bounds. A group has its
# effect there, and the first group also the log of the spread.
LOG_STEEPNESS = LAST_LOG_SPREAD = LAST_POSITION + 1
FIRST_BOUND = LAST_POSITION + 2
STAGE_COLUMNS = LAST_POSITION + 4
# `offset_density`'s constants after the first three. A floor or ceiling that is to be estimated is NaN there.
PER_LOGIT, USUAL_LOG_STEEPNESS, LOG_STEEPNESS_SD, STAGES, SPREAD_SCALE, FLOOR_ONSET, CEILING_ONSET = range(3, 10)
GAP_SHAPE, SHARED_ERROR, OFFSET_PRIOR = range(10, 13)
# Columns of `paper_density`'s table, which has a row for α and one for β.
GRID_START, GRID_STEP, LOWEST_DRAW, HIGHEST_DRAW, TAIL_PRECISION, LOG_DENSITIES = range(6)
PAPER_PRIOR_SD = 3  # its place among `paper_density`'s constants

# Taylor coefficients of exp(x) and of 2 atanh(x) / x, the highest power first, for Horner's rule.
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
        # tail = exp(-size), as the 64th power of exp(-size / 64), whose series is short.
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
        # Every trial costs log1p(tail), and each with the less likely outcome costs `size` more.
        won, lost = successes[index], failures[index]
        total -= (won + lost) * ratio * series + size * (lost if score > 0 else won)
    return total


@_compiled
def _log_link(link: float, score: float) -> tuple[float, float]:
    """log F and log (1 - F), finite however far out the score lies."""
    if link == CLOGLOG:
        hazard = math.exp(min(score, 30.0)) * (1 + max(score - 30, 0.0))  # exp, continued by its tangent
        if score > -30:
            return math.log(-math.expm1(-hazard)), -hazard
        return score, -hazard
    # The other links are symmetric.
    size = abs(score)
    if link == LOGIT:
        log_likely = -math.log1p(math.exp(-size))
        log_unlikely = log_likely - size
    else:
        tail = 0.5 * math.erfc(size / math.sqrt(2))
        log_likely = math.log1p(-tail)
        # Far out the tail underflows, and its asymptote takes over.
        log_unlikely = math.log(tail) if size < 37 else -0.5 * size * size - math.log(size * math.sqrt(2 * math.pi))
    if score > 0:
        return log_likely, log_unlikely
    return log_unlikely, log_likely


@_compiled
def log_likelihood(counts: Array, start: int, stop: int, intercept: float, slope: float, constants: Array) -> float:
    """Of the levels from `start` to `stop`, whose scores are intercept + slope × level."""
    link, floor, ceiling = constants[LINK], constants[FLOOR], constants[CEILING]
    levels = counts[0][start:stop]
    successes = counts[1][start:stop]
    failures = counts[2][start:stop]
    if link == LOGIT and floor == 0 and ceiling == 1:
        return _logit_log_likelihood(levels, successes, failures, intercept, slope)
    reach = ceiling - floor
    log_reach = math.log(reach)
    total = 0.0
    for index in range(levels.size):
        score = intercept + slope * levels[index]
        if link == LOGIT and abs(score) < 30:  # no need to work in logarithms, which takes twice as long
            odds = math.exp(score)
            if successes[index]:
                total += successes[index] * math.log((floor + ceiling * odds) / (1 + odds))
            if failures[index]:
                total += failures[index] * math.log((1 - floor + (1 - ceiling) * odds) / (1 + odds))
            continue
        log_won, log_lost = _log_link(link, score)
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
def _offset_densities(shift: float, tilt: float, width: float, prior: Array) -> tuple[float, float]:
    """Of an offset between two stages, jointly with their being nearly equal, and with their being far off.

    `tilt` is the log of the less trusted stage's steepness over the other's; `width` is the levels that a logit takes.
    """
    # The fields of `robust_model.OffsetPrior` after the first.
    equal, near_logits, near_tilt, far_logits, far_spans, far_centre, far_tilt, flatter, flat_centre, flat_tilt = prior
    near = _student(shift, near_logits * width) * _student(tilt, near_tilt)
    far_shift = _student(shift, far_spans + far_logits * width)
    as_steep = (1 - flatter) * _student(tilt - far_centre, far_tilt)
    much_flatter = flatter * _student(tilt - flat_centre, flat_tilt)
    return equal * near, (1 - equal) * far_shift * (as_steep + much_flatter)


@_compiled
def _offset_prior(table: Array, stage: int, other: int, prior: Array) -> float:
    """The prior density, not its log, of the offset of `stage` from the more trusted `other`."""
    shift = table[stage, INFLECTION] - table[other, INFLECTION]
    tilt = table[stage, LOG_STEEPNESS] - table[other, LOG_STEEPNESS]
    width = 2 / (table[stage, STEEPNESS] + table[other, STEEPNESS])
    near, far = _offset_densities(shift, tilt, width, prior)
    return near + far


@_compiled
def chance_of_agreeing(shifts: Array, tilts: Array, widths: Array, prior: Array) -> float:
    """That two stages are nearly equal, given draws of their offset."""
    total = 0.0
    for draw in range(shifts.size):
        near, far = _offset_densities(shifts[draw], tilts[draw], widths[draw], prior)
        total += near / (near + far)
    return total / shifts.size


@_compiled
def _place_curve(row: Array, constants: Array) -> float:
    """Work out a stage's curve from its coordinates. Returns their log prior, but for the inflection and steepness.

    A floor or ceiling has a coordinate with a Laplace prior. Up to its onset it leaves the curve at 0 or 1, and beyond
    that opens a gap with a Beta(1, shape) distribution.
    """
    location = row[LAST_POSITION]
    log_steepness = row[LOG_STEEPNESS]
    row[STEEPNESS] = math.exp(log_steepness)
    if math.isnan(row[ANCHOR]):
        row[INFLECTION] = location
        total = 0.0
    else:
        growth = math.exp(location)
        logit_at_anchor = growth - 1 / growth  # 2 sinh(location)
        row[INFLECTION] = row[ANCHOR] - logit_at_anchor / row[STEEPNESS]
        total = math.log(growth + 1 / growth) - log_steepness  # the Jacobian
    row[LINK] = constants[LINK]
    row[FLOOR] = constants[FLOOR]
    row[CEILING] = constants[CEILING]
    column = FIRST_BOUND
    if math.isnan(constants[FLOOR]):
        beyond = row[column] - constants[FLOOR_ONSET]
        room = 1.0 if math.isnan(constants[CEILING]) else constants[CEILING]
        row[FLOOR] = -room * math.expm1(-beyond / constants[GAP_SHAPE]) if beyond > 0 else 0.0
        total -= abs(row[column])
        column += 1
    if math.isnan(constants[CEILING]):
        beyond = row[column] - constants[CEILING_ONSET]
        row[CEILING] = 1 + (1 - row[FLOOR]) * math.expm1(-beyond / constants[GAP_SHAPE]) if beyond > 0 else 1.0
        total -= abs(row[column])
    return total


@_compiled
def _grouped_likelihood(coordinates: Array, counts: Array, table: Array, constants: Array, moved: bool) -> float:
    """Of the reference's groups, with their prior. `coordinates` are the log of the effects' spread, then the effects.

    Each effect is measured from where its group's data and the spread put it, in units of how well they do. That makes
    it nearly independent of the other coordinates, whether the group has few trials or many.
    """
    curve = table[0]
    groups = table[int(constants[STAGES]) :]
    log_spread = coordinates[0]
    if abs(log_spread) > 40:
        groups[0, LAST_LOG_SPREAD] = math.nan  # the groups' densities may be out of date now
        return -math.inf
    if log_spread != groups[0, LAST_LOG_SPREAD]:
        moved = True
    groups[0, LAST_LOG_SPREAD] = log_spread
    spread = math.exp(log_spread)
    total = log_spread + math.log(_student(spread, constants[SPREAD_SCALE]))  # with the Jacobian
    for index in range(groups.shape[0]):
        row = groups[index]
        if moved or coordinates[index + 1] != row[LAST_POSITION]:
            row[LAST_POSITION] = coordinates[index + 1]
            kept = 1 / (1 + row[GROUP_PRECISION] * spread * spread)  # of the prior's variance
            seen = row[GROUP_LOGIT] - curve[STEEPNESS] * (row[ANCHOR] - curve[INFLECTION])
            effect = (1 - kept) * seen + spread * math.sqrt(kept) * coordinates[index + 1]
            intercept = constants[PER_LOGIT] * (effect - curve[STEEPNESS] * curve[INFLECTION])
            slope = constants[PER_LOGIT] * curve[STEEPNESS]
            row[LAST_DENSITY] = 0.5 * (math.log(kept) - (effect / spread) ** 2)  # its prior, and the Jacobian
            row[LAST_DENSITY] += log_likelihood(counts, int(row[START]), int(row[STOP]), intercept, slope, curve)
        total += row[LAST_DENSITY]
    return total


@_compiled
def offset_density(position: Array, counts: Array, table: Array, constants: Array) -> float:
    """A curve for each stage, the reference first, tied by `_offset_densities`. See `methods.robust_model`."""
    stages = int(constants[STAGES])
    width = 2  # coordinates a stage
    if math.isnan(constants[FLOOR]):
        width += 1
    if math.isnan(constants[CEILING]):
        width += 1
    total = 0.0
    for stage in range(stages):
        row = table[stage]
        moved = False  # most moves leave some stages where they were
        for axis in range(width):
            moved |= position[width * stage + axis] != row[LAST_POSITION + axis]
            row[LAST_POSITION + axis] = position[width * stage + axis]
        if moved:
            row[LAST_DENSITY] = _place_curve(row, constants)
            slope = constants[PER_LOGIT] * row[STEEPNESS]
            intercept = -slope * row[INFLECTION]
            row[LAST_DENSITY] += log_likelihood(counts, int(row[START]), int(row[STOP]), intercept, slope, row)
        total += row[LAST_DENSITY]
        if stage == 0 and table.shape[0] > stages:
            total += _grouped_likelihood(position[width * stages :], counts, table, constants, moved)
        if abs(row[LOG_STEEPNESS]) > 40 or abs(row[INFLECTION]) > 1e20 or not row[FLOOR] < row[CEILING]:
            return -math.inf  # so far out that the arithmetic would fail

    # The reference's curve has a prior of its own, and each other stage one for its offset.
    total -= 0.5 * ((table[0, LOG_STEEPNESS] - constants[USUAL_LOG_STEEPNESS]) / constants[LOG_STEEPNESS_SD]) ** 2
    offsets = constants[OFFSET_PRIOR:]
    prior = _student(table[0, INFLECTION], 1.0)
    if stages > 1:
        prior *= _offset_prior(table, 1, 0, offsets)
    # Further stages err either each on its own, or together with the next most trusted one.
    shared = constants[SHARED_ERROR]
    separate = 1 - shared
    for stage in range(2, stages):
        separate *= _offset_prior(table, stage, 0, offsets)
        shared *= _offset_prior(table, stage, 1, offsets)
    return total + math.log(prior * (separate + shared))


@_compiled
def _carried_prior(value: float, row: Array) -> float:
    """A tabulated kernel density. Beyond its grid it falls as the outermost kernel does, at once if that is bounded."""
    place = (value - row[GRID_START]) / row[GRID_STEP]
    last = row.size - LOG_DENSITIES - 1
    if 0 <= place < last:
        cell = int(place)
        left, right = row[LOG_DENSITIES + cell], row[LOG_DENSITIES + cell + 1]
        if min(left, right) > -math.inf:
            return left + (place - cell) * (right - left)
        return -math.inf
    if math.isinf(row[TAIL_PRECISION]):
        return -math.inf
    cell = 0 if place < 0 else last
    centre = row[LOWEST_DRAW] if place < 0 else row[HIGHEST_DRAW]
    edge = row[GRID_START] + cell * row[GRID_STEP]
    return row[LOG_DENSITIES + cell] - 0.5 * row[TAIL_PRECISION] * ((value - centre) ** 2 - (edge - centre) ** 2)


@_compiled
def paper_density(position: Array, counts: Array, table: Array, constants: Array) -> float:
    """The paper's equations 4 and 7 over (α, β). Without a table the prior is normal."""
    alpha, beta = position
    if table.shape[0] == 0:
        prior = -0.5 * (alpha**2 + beta**2) / constants[PAPER_PRIOR_SD] ** 2
    else:
        prior = _carried_prior(alpha, table[0]) + _carried_prior(beta, table[1])
    return prior + log_likelihood(counts, 0, counts.shape[1], -alpha, -beta, constants)
