"""The verdict's error, worked out over every outcome of small campaigns, and its agreement with plain references."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from jamlab.fusion.axis import Axis
from jamlab.fusion.decision import plan_verdict, staged
from jamlab.fusion.decision.assumptions import Assumption
from jamlab.fusion.decision.exact_test import Counts, p_value
from jamlab.fusion.decision.settings import FusionSettings, Order, Requirement
from jamlab.fusion.decision.verdict import Judge
from jamlab.fusion.records import Rows, Stage
from jamlab.reproduction.fusion_verdicts import INDEPENDENT

SEEDS = st.integers(0, 10**9)
KINDS = ["no dip", "direction", "steepness", "share"]


class Design:
    """A few trials at up to three levels, and a requirement that so few can decide."""

    def __init__(self, seed, kind):
        self.random = random = np.random.default_rng(seed)
        self.levels = np.sort(random.choice(7, random.integers(1, 4), replace=False)).astype(float)
        self.trials = random.integers(1, [0, 30, 10, 5][self.levels.size], self.levels.size)
        self.level = float(random.choice([*self.levels, random.uniform(-1, 7)]))
        self.rate, self.confidence = random.uniform(0.3, 0.8), random.uniform(0.6, 0.95)
        self.sign = 0 if kind == "no dip" else int(random.choice([-1, 1]))
        self.steepness = random.uniform(0.1, 1) if kind in ("steepness", "share") else 0
        options = {"require": {"level": self.level, "rate": self.rate, "confidence": self.confidence}}
        options["direction"] = ["auto", "rising", "falling"][self.sign]
        self.others = []
        if kind == "steepness":
            options["least_steepness"] = self.steepness
        if kind == "share":
            options["steepness_share"] = 0.8
            grid = np.arange(-1.0, 8)
            rates = special.expit(self.sign * self.steepness / 0.8 * (grid - 3))
            self.others = [Stage.from_counts("simulation", grid, np.round(5000 * rates), np.full(9, 5000))]
        self.settings = FusionSettings.parse(options)

    def judge(self, successes, trials=None, levels=None):
        levels = self.levels if levels is None else levels
        field = Stage.from_counts("field", levels, successes, self.trials if trials is None else trials)
        return Judge([*self.others, field], None, Axis(), self.settings, named=False)

    def status(self, *counts):
        return self.judge(*counts).status(self.settings.requirements[0])

    def curve(self, rate_at_level):
        """The rates at the levels of a random curve within the assumption, often on its very edge."""
        random, distances = self.random, self.levels - self.level
        logits = np.full(self.levels.size, special.logit(rate_at_level))
        rising = self.sign or random.choice([-1, 1])
        for side in (-1, 1):
            outwards = np.flatnonzero(side * distances > 0)[::side]
            steps = random.choice([0, 0, 0.3, 2, 20], outwards.size)
            if side == -rising:
                logits[outwards] -= np.cumsum(steps) + self.steepness * np.abs(distances[outwards])
            else:
                turn = outwards.size if self.sign else random.integers(outwards.size + 1)
                logits[outwards] += np.cumsum(np.where(np.arange(outwards.size) < turn, steps, -steps))
        return special.expit(logits)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(SEEDS)
def test_a_false_verdict_is_no_likelier_than_the_confidence_allows(kind, seed):
    design = Design(seed, kind)
    outcomes = np.array(list(itertools.product(*(range(n + 1) for n in design.trials))))
    statuses = np.array([design.status(outcome) for outcome in outcomes])
    for false_verdict, side in (("demonstrated", -1), ("not met", 1)):
        for distance in (0, 0, 0, 0, 0, 0, 0.02, 0.1):
            chances = stats.binom.pmf(outcomes, design.trials, design.curve(design.rate + side * distance)).prod(axis=1)
            assert chances[statuses == false_verdict].sum() <= 1 - design.confidence + 1e-9


@pytest.mark.parametrize("kind", KINDS[1:3])
@given(SEEDS)
def test_the_p_value_is_the_chance_of_an_outcome_at_least_as_good(kind, seed):
    design = Design(seed, kind)
    seen = design.random.integers(design.trials + 1)
    used = [
        index
        for index in np.argsort(-design.sign * design.levels)
        if design.sign * design.levels[index] <= design.sign * design.level
    ]
    bounds = special.expit(special.logit(design.rate) - design.steepness * np.abs(design.levels - design.level))
    expected = sum(
        stats.binom.pmf(outcome, design.trials[used], bounds[used]).prod()
        for outcome in itertools.product(*(range(n + 1) for n in design.trials[used]))
        if outcome >= tuple(seen[used])
    )
    verdict = design.judge(seen).facts(design.settings.requirements[0])
    assert verdict["p_value"] == pytest.approx(expected)


@given(st.integers(1, 300), st.integers(0, 8), st.sampled_from([0.5, 0.8, 0.9, 0.99]))
def test_one_level_gets_the_binomial_test_and_clopper_and_pearsons_bound(won, lost, rate):
    options = FusionSettings.parse({"require": 3, "rate": rate})
    judge = Judge([Stage.from_counts("field", [3], [won], [won + lost])], None, Axis(), options, named=False)
    verdict = judge.facts(options.requirements[0])
    exact = stats.binomtest(won, won + lost, rate, "greater")
    assert verdict["p_value"] == pytest.approx(exact.pvalue)
    assert verdict["lower_bound"] == pytest.approx(exact.proportion_ci(0.95).low)
    assert (verdict["status"] == "not met") == (stats.binomtest(won, won + lost, rate, "less").pvalue <= 0.05)


@pytest.mark.parametrize("kind", KINDS)
@given(SEEDS)
def test_one_more_failure_never_helps_and_one_more_success_never_harms(kind, seed):
    design = Design(seed, kind)
    required = design.settings.requirements[0]
    won = design.random.binomial(design.trials, design.random.choice([0.2, 0.7, 0.95]))

    def standing(*counts):
        judge = design.judge(*counts)
        rank = ["not met", "not demonstrated", "demonstrated"].index(judge.status(required))
        return np.array([rank, -p_value(judge.assumption.sides(judge.counts, required), required.rate)])

    before = standing(won)
    for where in [*design.levels, design.level, *design.random.uniform(-2, 8, 2)]:
        failure, success = (standing([*won, new], [*design.trials, 1], [*design.levels, where]) for new in (0, 1))
        assert np.all(failure <= before + 1e-12) and np.all(success >= before - 1e-12), where


@given(SEEDS)
def test_days_get_korn_and_graubards_effective_size_and_never_help(seed):
    random = np.random.default_rng(seed)
    days = random.integers(2, 9)
    trials = random.integers(5, 40, days).astype(float)
    won = np.minimum(random.binomial(trials.astype(int), random.beta(9, 0.7, days)), trials - (np.arange(days) == 0))
    stage = Stage.from_rows("field", Rows(np.zeros(days), won, trials, np.arange(days), "day"))
    required = Requirement(0, 0.8, 0.95)

    size, rate = trials.sum(), won.sum() / trials.sum()
    variance = days / (days - 1) * np.sum((won - rate * trials) ** 2) / size**2
    effective = min(rate * (1 - rate) / variance, size)
    effective *= (stats.t.ppf(0.95, size - 1) / stats.t.ppf(0.95, days - 1)) ** 2
    allowed = stats.beta.cdf(0.8, effective * rate, effective * (1 - rate) + 1)
    exact = stats.binom.sf(won.sum() - 1, size, 0.8)
    assert p_value(Assumption().sides(Counts.of(stage), required), 0.8) == pytest.approx(max(allowed, exact))


@given(SEEDS)
@pytest.mark.slow
def test_a_plan_in_stages_keeps_its_error_however_often_it_is_judged(seed):
    random = np.random.default_rng(seed)
    stages = int(random.integers(2, 4))
    required = Requirement(5, random.uniform(0.4, 0.7), random.uniform(0.7, 0.95))
    assumption = Assumption(1, random.uniform(0.1, 0.5))
    level = float(random.choice([5, 4]))
    missed = special.expit(special.logit(required.rate) - assumption.steepness * (5 - level))
    power = random.choice(staged.SPENDING_POWERS)
    looks = staged.schedule(stages, stages - 1 + int(random.integers(3)), power, missed, 1 - required.confidence, 200)
    plan = Order(trials=((level, looks[-1].trials),), stages=tuple(map(tuple, looks)))

    # Judged after every trial, and well past the plan's end: the chance that each verdict ever appears.
    ever = {"passed": 0.0, "falls_short": 0.0}
    going_on = {"passed": {0: 1.0}, "falls_short": {0: 1.0}}
    for trials in range(1, looks[-1].trials + 4):
        results = {}
        for verdict, rate in (("passed", missed), ("falls_short", required.rate)):
            before, going_on[verdict] = going_on[verdict], {}
            for failures in range(trials + 1):
                chance = before.get(failures, 0) * rate + before.get(failures - 1, 0) * (1 - rate)
                if chance and failures not in results:
                    stage = Stage.from_counts("field", [level], [trials - failures], [trials])
                    results[failures] = plan_verdict.judge_stages(plan, stage, required, assumption, Axis())
                if chance and getattr(results[failures], verdict):
                    ever[verdict] += chance
                elif chance:
                    going_on[verdict][failures] = chance
    assert max(ever.values()) <= 1 - required.confidence + 1e-9
    assert ever["passed"] == pytest.approx(staged.prospect(looks, missed).chance)


def test_a_known_schedule():
    looks = [staged.Look(32, 0), staged.Look(56, 1), staged.Look(74, 2)]
    assert staged.prospect(looks, 0.9).chance == pytest.approx(0.05, abs=5e-4)
    assert staged.prospect(looks, special.expit(4)) == pytest.approx((0.88, 44), rel=0.02)


@pytest.mark.parametrize(
    ("row", "assumption", "expected"),
    [(0, "Direction", 0.05), (5, "Direction", 0.60), (5, "Steepness 0.8", 0.89), (7, "Steepness 0.8", 0.49)],
)
def test_the_share_of_campaigns_that_a_study_finds_demonstrated(row, assumption, expected):
    found = INDEPENDENT[row].judged(500, assumption)["shares"]["demonstrated"]
    assert found == pytest.approx(expected, abs=3 * np.sqrt(expected * (1 - expected) / 500))
