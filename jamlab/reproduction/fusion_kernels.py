"""The fusion paper's table 1: the Epanechnikov kernel against the Gaussian, in time and error.

Both estimate a known density from the same draws. The paper's machine is not ours, so only ratios are compared.
"""

import time
from functools import partial
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.neighbors import KernelDensity

from jamlab.fusion.methods.paper import EPANECHNIKOV_REACH, kernel_density
from jamlab.fusion.settings import Kernel
from jamlab.reproduction import Job
from jamlab.reproduction.claims import Claim, Findings, bootstrap

SOURCES = {"Gaussian": stats.norm(), "exponential": stats.expon(), "beta": stats.beta(2, 5)}
SIZES = (1000, 10_000, 100_000)
# Epanechnikov and Gaussian, at each size
PUBLISHED_MILLISECONDS = {
    "Gaussian": [(3.74, 11.39), (27.60, 66.56), (96.09, 456.70)],
    "exponential": [(4.01, 12.02), (27.15, 64.10), (85.61, 383.03)],
    "beta": [(4.23, 14.56), (27.07, 66.76), (86.12, 351.05)],
}
PUBLISHED_RMSE = {
    "Gaussian": [(0.0103, 0.0179), (0.0042, 0.0074), (0.0016, 0.0028)],
    "exponential": [(0.0080, 0.0107), (0.0059, 0.0077), (0.0044, 0.0058)],
    "beta": [(0.0576, 0.0901), (0.0233, 0.0391), (0.0099, 0.0160)],
}
_POINTS = 100  # at which an estimate is scored
_TIMED = 5  # of the instances


def compare(job: Job, findings: Findings) -> None:
    """Measure each source and size of the table, and judge the rows that fusion depends on."""
    instances = 5 if job.quick else 100
    sizes = SIZES[:2] if job.quick else SIZES
    section = findings.section(
        "Kernel comparison (table 1)",
        f"{instances} samples for each source and size, scored at {_POINTS} points; {_TIMED} of them timed.",
    )
    section.paragraph(
        "Both kernels have the same standard deviation, from Silverman's rule. Times are of scikit-learn's exact "
        "estimate, since jamlab's binned one costs the same for both. Ratios are Epanechnikov over Gaussian."
    )
    rows = []
    for source in SOURCES:
        for index, size in enumerate(sizes):
            asked = {"source": source, "size": size, "instances": instances}
            measured = job.cached("kernels", asked, partial(_measure, source, size, instances))
            error = bootstrap(_ratio, measured["rmse"])
            seconds = bootstrap(_ratio, measured["seconds"])
            published_error = round(_ratio([PUBLISHED_RMSE[source][index]]), 2)
            published_time = round(_ratio([PUBLISHED_MILLISECONDS[source][index]]), 2)
            rows.append([source, size, published_error, error, published_time, seconds])
            if size == 10_000:  # as many draws as the fusion carries forward
                section.claim(
                    Claim.below(f"Epanechnikov is faster on 10,000 {source} draws (ratio)", published_time, seconds, 1),
                    Claim.near(f"Ratio of errors on 10,000 {source} draws", published_error, error, 0.1),
                )
    section.table(["Source", "Size", "Error ratio, published", "Ours", "Time ratio, published", "Ours"], rows)


def _ratio(pairs: ArrayLike) -> float:
    """Epanechnikov's mean over the Gaussian's, from a pair for each instance."""
    epanechnikov, gaussian = np.asarray(pairs).mean(axis=0)
    return float(epanechnikov / gaussian)


def _measure(source: str, size: int, instances: int) -> dict[str, Any]:
    random = np.random.default_rng(size)
    points = np.linspace(SOURCES[source].ppf(0.001), SOURCES[source].ppf(0.999), _POINTS)
    truth = SOURCES[source].pdf(points)
    errors = np.zeros((instances, 2))
    seconds = np.zeros((_TIMED, 2))
    for instance in range(instances):
        draws = SOURCES[source].rvs(size, random_state=random)
        for column, kernel in enumerate(get_args(Kernel)):
            estimate = kernel_density(draws, kernel)
            found = np.interp(points, estimate.grid, estimate.density, left=0, right=0)
            errors[instance, column] = np.sqrt(np.mean((found - truth) ** 2))
            if instance < _TIMED:
                # scikit-learn's bandwidth is this kernel's reach, and the Gaussian's standard deviation.
                width = estimate.bandwidth * (EPANECHNIKOV_REACH if kernel == "epanechnikov" else 1)
                started = time.process_time()
                KernelDensity(kernel=kernel, bandwidth=width).fit(draws[:, None]).score_samples(points[:, None])
                seconds[instance, column] = time.process_time() - started
    return {"rmse": errors, "seconds": seconds}
