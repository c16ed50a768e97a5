"""The robust model as a PyMC user would write it for nutpie. As a script: `python fusion_pymc.py results.csv`."""

import sys

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

STAGES = ("FT", "HWIL", "MS")


def student(value, scale):
    """The log density of Student's t with 4 degrees of freedom."""
    return pm.logp(pm.StudentT.dist(nu=4, sigma=scale), value)


def offset_prior(inflection, log_steepness, stage, other):
    """The log prior of one stage's offset from another, with the numbers of `robust_model.OffsetPrior`."""
    shift = inflection[stage] - inflection[other]
    tilt = log_steepness[stage] - log_steepness[other]
    width = 2 / (pt.exp(log_steepness[stage]) + pt.exp(log_steepness[other]))
    near = student(shift, 0.15 * width) + student(tilt, 0.08)
    tilted = pt.logaddexp(np.log(0.52) + student(tilt - 0.2, 0.25), np.log(0.48) + student(tilt + 1.3, 0.5))
    far = student(shift, 0.15 + 1.5 * width) + tilted
    return pt.logaddexp(np.log(0.27) + near, np.log(0.73) + far)


def compile_model(table, anchors=None):
    """In coordinates like jamlab's: each stage's logit at an anchor level and its log steepness, on scaled levels."""
    names = [name for name in STAGES if name in set(table.stage)]
    stage = table.stage.map(names.index).to_numpy()
    centre = (table.sir.max() + table.sir.min()) / 2
    span = np.ptp(table.sir)
    levels = (table.sir.to_numpy() - centre) / span
    if anchors is None:
        anchors = np.array([levels[stage == index].mean() for index in range(len(names))])
    with pm.Model() as model:
        logit = pm.Flat("logit", shape=len(names))
        log_steepness = pm.Flat("log_steepness", shape=len(names), initval=np.full(len(names), np.log(8)))
        inflection = anchors - logit * pt.exp(-log_steepness)
        prior = student(inflection[0], 1) + pm.logp(pm.Normal.dist(np.log(8), 1.25), log_steepness[0])
        if len(names) == 3:
            separate, shared = (offset_prior(inflection, log_steepness, 2, other) for other in (0, 1))
            prior += offset_prior(inflection, log_steepness, 1, 0)
            prior += pt.logaddexp(np.log(0.25) + separate, np.log(0.75) + shared)
        scores = logit[stage] + pt.exp(log_steepness)[stage] * (levels - anchors[stage])
        # As a potential, which spares nutpie the binomial coefficients and the checks of range.
        likelihood = table.successes.to_numpy() * scores - table.trials.to_numpy() * pt.softplus(scores)
        pm.Potential("posterior", prior - log_steepness.sum() + likelihood.sum())
        pm.Deterministic("inflection", centre + span * inflection)
    return nutpie.compile_pymc_model(model)


def sample(compiled, seed=0, draws=2500):
    """With as many chains and tuning draws as jamlab's default."""
    return nutpie.sample(compiled, draws=draws, tune=400, chains=4, seed=seed, progress_bar=False, save_warmup=False)


if __name__ == "__main__":
    import arviz

    trace = sample(compile_model(pd.read_csv(sys.argv[1])))
    print(arviz.summary(trace, var_names=["inflection", "log_steepness"]))
