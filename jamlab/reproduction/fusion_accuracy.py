"""The fusion paper's RMSE study (section 3.3), and how every method fares against the field data alone.

Each figure comes from `fusion.study`, in which all methods see the same campaigns, so ratios between them are paired.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from jamlab.fusion import DESIGNS, METHODS, Design, study
from jamlab.fusion.designs import LevelSweep
from jamlab.fusion.methods.robust_model import BOUND_PRIOR, OFFSET_PRIOR
from jamlab.fusion.records import Array
from jamlab.fusion.reporting import plots
from jamlab.fusion.studies import SCORED_LEVELS, Scores, rmse_per_level
from jamlab.pages import new_figure
from jamlab.reproduction import Job
from jamlab.reproduction.claims import Claim, Estimate, Findings, bootstrap

# Mean and maximum over levels
PUBLISHED_RMSE = {
    "paper": (0.0552, 0.1579),
    "beta": (0.2112, 0.5990),
    "ahp": (0.1216, 0.2964),
    "bayesnet": (0.1283, 0.4212),
    "kalman": (0.0870, 0.1783),
}
_RIVALS = ("beta", "ahp", "bayesnet", "kalman")
# The paper's figures rest on 50 repetitions, which leaves each uncertain by about a tenth.
TOLERANCE = 0.2


def _varied(base: str, *changes: dict[str, Any], **shape: Any) -> Design:
    """A shipped design with a set of `changes` for each stage, and with `shape` for the link or the bounds."""
    stages = tuple(stage.model_copy(update=change) for stage, change in zip(DESIGNS[base].stages, changes, strict=True))
    return DESIGNS[base].model_copy(update={"stages": stages, **shape})


def _earlier_stages(**change: Any) -> Design:
    return _varied("no-bias", change, change, {})


_NEAR_THE_MIDDLE = LevelSweep(start=6, stop=8, count=3)
_FAR_BELOW = LevelSweep(start=-30, stop=-20, count=21)
_FLAT = {"inflection": 5.5, "steepness": 0.6}
_STEEP = {"inflection": 4.5, "steepness": 1.5}
_FIVE_LEVELS = {"levels": LevelSweep(start=2, stop=10, count=5), "trials": 8}
# None of these played a part in choosing the robust prior.
OTHER_DESIGNS = {
    "Earlier stages 0.5 dB early": _earlier_stages(inflection=6.5),
    "Earlier stages 1.5 dB early": _earlier_stages(inflection=5.5),
    "Earlier stages 1.5 dB late": _earlier_stages(inflection=8.5),
    "Earlier stages 30 dB early": _earlier_stages(inflection=-23, levels=_FAR_BELOW),
    "Earlier stages 5 times as steep": _earlier_stages(steepness=5),
    "Earlier stages 0.4 times as steep": _earlier_stages(steepness=0.4),
    "Earlier stages 0.2 times as steep, 1 dB late": _earlier_stages(steepness=0.2, inflection=8),
    "Earlier stages 0.3 times as steep, 100 trials a level": _earlier_stages(steepness=0.3, trials=100),
    "A steep field at 4.5 dB, earlier stages 0.4 times as steep": _varied(
        "no-bias", _STEEP | {"steepness": 0.6}, _STEEP | {"steepness": 0.6}, _STEEP
    ),
    "A flat field at 5.5 dB, earlier stages twice as steep": _varied(
        "no-bias", _FLAT | {"steepness": 1.2}, _FLAT | {"steepness": 1.2}, _FLAT
    ),
    "All stages agree at 4.5 dB, field at 5 levels": _varied("no-bias", _STEEP, _STEEP, _STEEP | _FIVE_LEVELS),
    "Only the field levels off, at 0.85": _varied("no-bias", _STEEP, _STEEP, _STEEP | {"ceiling": 0.85}),
    "MS 1 dB early, HWIL 1 dB late": _varied("no-bias", {"inflection": 6}, {"inflection": 8}, {}),
    "1,000 trials a level, 1 dB early": _earlier_stages(inflection=6, trials=1000),
    "Example 2, 11 field trials": _varied("example-2", {}, {}, {"trials": 1}),
    "Example 2, field at 6 to 8 dB only": _varied("example-2", {}, {}, {"levels": _NEAR_THE_MIDDLE, "trials": 10}),
    "Example 1, cloglog fitted as logit": _varied("example-1", {}, {}, {}, link="cloglog"),
}


def rmse_study(job: Job, findings: Findings) -> None:
    """The paper's table 2, and its figures 11 and 12."""
    design = DESIGNS["rmse-study"]
    repetitions = _repetitions(job, 400)
    section = findings.section(
        "RMSE study (section 3.3, table 2)",
        f"{repetitions} repetitions of example 2 at 21 levels, with 25, 15 and 5 trials a level for MS, HWIL and FT. "
        f"A published figure holds if ours is within {TOLERANCE:.0%} of it.",
    )
    scores = {method: _scores(job, design, method, repetitions) for method in METHODS}
    for method, (mean, maximum) in PUBLISHED_RMSE.items():
        section.claim(
            Claim.near(f"Mean RMSE of {method}", mean, _rmse(scores[method]), TOLERANCE * mean),
            Claim.near(f"Maximum RMSE of {method}", maximum, _rmse(scores[method], np.max), TOLERANCE * maximum),
        )
    published_means = {method: mean for method, (mean, _) in PUBLISHED_RMSE.items()}
    for rival in _RIVALS:
        ratio = round(published_means["paper"] / published_means[rival], 2)
        ours = _ratio(scores["paper"], scores[rival])
        section.claim(Claim.below(f"The paper's method beats {rival} (ratio of mean RMSE)", ratio, ours, 1))
    as_printed = _varied("rmse-study", {"trials": 5}, {}, {"trials": 25})
    listed = {method: scores[method] for method in scores if method not in _RIVALS}
    listed["paper, Gaussian kernel"] = _scores(job, design, "paper", repetitions // 2, kernel="gaussian")
    listed["beta, with 5, 15 and 25 trials as printed"] = _scores(job, as_printed, "beta", repetitions // 2)
    section.table(
        ["Method", "Mean RMSE", "Maximum RMSE", "Coverage"],
        [[name, _rmse(row), _rmse(row, np.max), _coverage(row)] for name, row in listed.items()],
        "Coverage is that of the inflection's 90% interval. The last two rows use half the repetitions.",
    )
    section.figure("rmse-study", _error_figure(design, scores), "Mean curves and RMSE by level (figures 11 and 12).")


def against_the_field_alone(job: Job, findings: Findings) -> None:
    """Whether fusing beats ignoring the earlier stages, where they are biased and where they are not."""
    repetitions = _repetitions(job, 200)
    section = findings.section(
        "Fusion against the field data alone",
        f"{repetitions} repetitions of section 3.2's design: 3 trials at each of 101, 21 and 11 levels.",
    )
    methods = ("pooled", "paper", "reference-only", "robust")
    rows = []
    for name in ("example-1", "example-2", "no-bias", "small-bias"):
        scores = {method: _scores(job, DESIGNS[name], method, repetitions) for method in methods}
        row = [name]
        for method in methods:
            row.append(f"{_mean_rmse(scores[method].errors):.3f} ({scores[method].inflection_covers.mean():.0%})")
        rows.append(row)
        if name.startswith("example"):
            ratio = _ratio(scores["paper"], scores["reference-only"])
            covered = _coverage(scores["paper"])
            section.claim(
                Claim.below(f"{name}: the paper's method beats FT alone (ratio of mean RMSE)", "better", ratio, 1),
                Claim.above(f"{name}: its 90% interval holds the true inflection (share)", "it does", covered, 0.8),
            )
    section.table(["Design", *methods], rows, "Mean RMSE and, in brackets, coverage of the inflection's 90% interval.")


def other_designs(job: Job, findings: Findings) -> None:
    """The robust method against the field alone, on each of `OTHER_DESIGNS`."""
    repetitions = _repetitions(job, 200)
    section = findings.section(
        "Beyond the paper: the robust method on other designs",
        f"{repetitions} repetitions of each variation on section 3.2's design. None was used to choose the prior.",
    )
    rows = []
    for name, design in OTHER_DESIGNS.items():
        fused = _scores(job, design, "robust", repetitions)
        alone = _scores(job, design, "reference-only", repetitions)
        rows.append([name, round(_mean_rmse(fused.errors), 3), _ratio(fused, alone), _coverage(fused)])
    section.table(
        ["Design", "Mean RMSE", "Ratio to reference-only", "Coverage"],
        rows,
        "In the last row the true inflection is the 63% point and the fitted one the 50% point, which lowers coverage.",
    )


def _repetitions(job: Job, full: int) -> int:
    return full // 50 if job.quick else full


def _scores(job: Job, design: Design, method: str, repetitions: int, **options: Any) -> Scores:
    """Every method sees the same data sets. Only the paper's result depends on the number of draws."""
    options["link"] = "logit"
    if method != "paper":
        options |= {"draws": 500, "burn_in": 200}
    if method in ("robust", "reference-only", "pooled"):  # a mean curve needs fewer draws than a verdict's tails
        options |= {"chains": 2, "draws": 600, "burn_in": 150, "extensions": 0}

    def compute() -> dict[str, Array]:
        ray = None if job.quick else True
        return vars(study(design, [method], repetitions, ray=ray, address=job.address, **options).scores[method])

    asked = {"design": design.model_dump(), "repetitions": repetitions, "priors": [BOUND_PRIOR, OFFSET_PRIOR]}
    stored = job.cached(method, asked | options, compute)
    return Scores(**{field: np.array(values) for field, values in stored.items()})


def _mean_rmse(errors: Array) -> float:
    return float(rmse_per_level(errors).mean())


def _rmse(scores: Scores, reduce: Callable[[Array], float] = np.mean) -> Estimate:
    return bootstrap(lambda errors: reduce(rmse_per_level(errors)), scores.errors)


def _ratio(first: Scores, second: Scores) -> Estimate:
    return bootstrap(lambda one, other: _mean_rmse(one) / _mean_rmse(other), first.errors, second.errors, paired=True)


def _coverage(scores: Scores) -> Estimate:
    test = stats.binomtest(round(scores.inflection_covers.sum()), scores.inflection_covers.size)
    return Estimate(*(round(float(share), 3) for share in (test.statistic, *test.proportion_ci())))


def _error_figure(design: Design, scores: dict[str, Scores]) -> Figure:
    levels = np.linspace(0, 10, SCORED_LEVELS)
    truth = design.true_rates(levels)
    figure, (curves, errors) = new_figure(1, 2, width=10, height=3.6)
    for method in ("robust", "paper", "beta", "reference-only", "ahp", "bayesnet", "kalman"):
        misses = scores[method].errors
        errors.plot(levels, rmse_per_level(misses), label=method)
        if method in ("robust", "paper", "beta"):
            mean = truth + misses.mean(axis=0)
            spread = misses.std(axis=0)
            (line,) = curves.plot(levels, mean, label=method)
            curves.fill_between(levels, mean - spread, mean + spread, color=line.get_color(), alpha=0.18, linewidth=0)
    curves.plot(levels, truth, "k:", label="truth")
    for axes, label in ((curves, f"{plots.RATE}, ± one sd"), (errors, "RMSE")):
        axes.set(xlabel=plots.LEVEL, ylabel=label)
        plots.legend(axes)
    return figure
