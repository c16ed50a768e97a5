"""The fusion paper's worked examples: sections 2.2 and 3.2, figures 1 to 10.

The paper shows one random data set of each. We draw its figures from one, and judge its numbers over many.
"""

from typing import Any

import numpy as np

from jamlab.fusion import DESIGNS, METHODS, FusionResult, fuse, generate
from jamlab.fusion.decision import curve_answers
from jamlab.fusion.parallel import IN_PROCESS, Executor
from jamlab.fusion.reporting import plots
from jamlab.fusion.sampling.diagnostics import autocovariance
from jamlab.fusion.settings import FitSettings
from jamlab.pages import new_figure
from jamlab.reproduction import Job
from jamlab.reproduction.claims import Claim, Estimate, Findings, Section, bootstrap

PAPER_SAMPLING: dict[str, Any] = {"burn_in": 2000, "thin": 10, "chains": 4, "draws": 2500}
SHOWN_LEVEL = 7.2
PUBLISHED_INFLECTIONS = {"example-1": 7.26, "example-2": 7.47}
_TYPICAL = "A published figure from one data set holds if it lies within two standard deviations of our mean."


def single_stage(job: Job, findings: Findings) -> None:
    """One stage's ROC and chains: section 2.2, figures 1 to 4."""
    found = _repeated(job, "single-stage")
    section = findings.section(
        "One stage (section 2.2)", f"{len(found['auc'])} data sets with α = 7 and β = -1.75. {_TYPICAL}"
    )
    section.claim(
        _typical("Area under the ROC curve", 0.9639, found["auc"]),
        Claim.below("Autocorrelation dies away (at lag 10)", "near 0", bootstrap(np.mean, found["lag_10"]), 0.1),
    )
    result = _shown(job, "single-stage")
    draws = {"α": result.curves.alpha, "β": result.curves.beta}
    figure, panels = new_figure(2, 3, width=11, height=6)
    for row, (name, chains) in enumerate(draws.items()):
        trace, histogram = panels[3 * row : 3 * row + 2]
        plots.trace(trace, chains, name)
        histogram.hist(chains.ravel(), 50, density=True, histtype="stepfilled")
        histogram.set(xlabel=name, ylabel="Density")
    plots.autocorrelation(panels[2], draws)
    plots.roc(panels[5], result)
    section.figure("single-stage", figure, "Traces, posteriors, autocorrelation and ROC (figures 1 to 4).")


def three_stages(job: Job, findings: Findings) -> None:
    """The two examples of fusion: section 3.2, figures 6 to 10."""
    for design, inflection in PUBLISHED_INFLECTIONS.items():
        found = _repeated(job, design)
        section = findings.section(
            f"{design.replace('-', ' ').capitalize()} (section 3.2)", f"{len(found['auc'])} data sets. {_TYPICAL}"
        )
        section.claim(_typical("Posterior mean of the inflection", inflection, found["inflection"]))
        if design == "example-2":
            section.claim(_typical("Posterior mean of β", -1.49, found["beta"]))
        section.claim(
            Claim.below("β narrows from MS to FT (change in sd)", "narrower", _change(found, "beta_sd")),
            Claim.above("The inflection widens from MS to FT (change in sd)", "wider", _change(found, "inflection_sd")),
            Claim.below("The rate at 7.2 nears the truth (change in error)", "nearer", _change(found, "rate_error")),
        )
        _stage_figure(section, design, _shown(job, design))


def _stage_figure(section: Section, design: str, result: FusionResult) -> None:
    figure, (joint, curves, density, rates) = new_figure(2, 2, width=10, height=6.5)
    plots.joint_posterior(joint, result, result.fit.by_stage)
    plots.rate_density(density, result.curves, result.positions)
    plots.curve(curves, result.fits["reference-only"].curves, result.positions, "FT alone", "grey", shaded=False)
    for axes in (curves, density):
        axes.plot(result.positions, DESIGNS[design].true_rates(result.positions), "k:", label="truth")
    plots.stages(curves, result, result.fit.by_stage)
    rates.axvline(float(DESIGNS[design].true_rates(np.array(SHOWN_LEVEL))), color="black", linestyle=":", label="truth")
    last_first = dict(reversed(list(result.fit.by_stage.items())))
    plots.rate_histograms(rates, last_first, SHOWN_LEVEL, result.axis)
    section.figure(design, figure, "Posteriors, curves and rate distributions after each stage (figures 6 to 10).")


def _typical(statement: str, published: float, values: list[float]) -> Claim:
    return Claim.near(statement, published, bootstrap(np.mean, values), 2 * float(np.std(values, ddof=1)))


def _change(found: dict[str, Any], key: str) -> Estimate:
    """The mean change in a statistic from the first stage to the last."""
    first, last = np.transpose(found[key])
    return bootstrap(np.mean, last - first)


def _shown(job: Job, design: str) -> FusionResult:
    """The one data set that the figures are drawn from."""
    return fuse(generate(design), "paper", address=job.address, **({} if job.quick else PAPER_SAMPLING))


def _repeated(job: Job, design: str) -> dict[str, Any]:
    """Each of `_statistics`, as a list over many data sets."""
    repetitions = 6 if job.quick else 100

    def compute() -> dict[str, Any]:
        executor = Executor(None if job.quick else True, job.address)
        rows = executor.map(_statistics, [(design, seed) for seed in range(repetitions)], seconds=0)
        return {key: [row[key] for row in rows] for key in rows[0]}

    return job.cached(design, {"repetitions": repetitions}, compute)


def _statistics(design: str, seed: int) -> dict[str, Any]:
    stages = DESIGNS[design].draw(np.random.default_rng(seed))
    fit = METHODS["paper"](stages, FitSettings(seed=seed), IN_PROCESS)
    ends = fit.by_stage[stages[0].name], fit.curves  # after the first stage, and after the last
    truth = DESIGNS[design].true_rates(np.array(SHOWN_LEVEL))
    covariance = autocovariance(fit.curves.beta)
    return {
        "auc": curve_answers.roc(fit.curves, stages[-1])[2],
        "lag_10": abs(covariance[10] / covariance[0]),
        "inflection": fit.curves.inflection.mean(),
        "beta": fit.curves.beta.mean(),
        "beta_sd": [curves.beta.std() for curves in ends],
        "inflection_sd": [curves.inflection.std() for curves in ends],
        "rate_error": [abs(curves.rates([SHOWN_LEVEL]).mean() - truth) for curves in ends],
    }
