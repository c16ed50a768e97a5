"""The SAC-ADPER paper: "Adaptive Electromagnetic Working Mode Decision-Making Algorithm for Miniaturized Radar...".

Five algorithms are trained at three noise levels with the paper's settings, by shipped experiments. The later studies
reuse those runs and add their own. A figure is an interquartile mean over seeds, with a bootstrap interval.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jamlab.algorithms.policies import load_policy
from jamlab.experiments.reporting.plots import draw_curves
from jamlab.experiments.spec.loading import load_experiment
from jamlab.experiments.statistics import iqm
from jamlab.experiments.store.groups import Group, group_trials
from jamlab.experiments.store.trial_folder import TrialFolder
from jamlab.pages import new_figure
from jamlab.reproduction import Job
from jamlab.reproduction.claims import Claim, Estimate, Findings, Section, bootstrap, paired_lead
from jamlab.reproduction.mode_decision_actor import actor_study
from jamlab.reproduction.mode_decision_recognition import recognition_study

NOISES = (0, 0.75, 1.5)
ALGORITHMS = ("sac-adper", "sac", "sac-per", "ddqn", "ppo")
PUBLISHED_RETURN = {
    0: {"sac-adper": 15, "sac": 15, "sac-per": 15, "ddqn": 10, "ppo": 5},
    0.75: {"sac-adper": 13, "sac": 13, "sac-per": 10},
    1.5: {"sac-adper": 7, "sac": 3},
}
PUBLISHED_UPDATES = {  # Table 12
    0: {"sac-adper": 750, "sac": 900, "sac-per": 1000, "ddqn": 1250, "ppo": 500},
    0.75: {"sac-adper": 1600, "sac": 2500},
    1.5: {"sac-adper": 10_000, "sac": 22_000},
}
RETURN_TOLERANCE = 2.0  # the paper reads "about" values off its plots
LARGE_TD_ERROR = 2.0
QUICK_SEEDS = 2
QUICK_STEPS = 3500

Runs = dict[tuple[float, str], Group]  # by noise and algorithm


def run(job: Job) -> Findings:
    """All studies of this paper."""
    findings = Findings("Mode decision with SAC-ADPER")
    recognition_study(findings)
    runs: Runs = {
        (group.params["env.noise"], group.params["algorithm.id"]): group
        for group in _groups(job, "paper-noise-levels") + _groups(job, "paper-baselines")
    }
    for noise in NOISES:
        _noise_study(findings, noise, {name: runs[noise, name] for name in ALGORITHMS})
    actor_study(findings, {noise: runs[noise, "sac-adper"] for noise in NOISES})
    _threshold_study(findings, job, runs[1.5, "sac-adper"])
    _unlearnable_study(findings, job, runs)
    _schedule_study(findings, job, runs)
    return findings


def _groups(job: Job, experiment: str, overrides: Mapping[str, Any] | None = None) -> list[Group]:
    """Run a shipped experiment, shortened in the quick form, and group its trials by setting."""
    changes = dict(overrides or {})
    if job.quick:
        changes = {"seeds": QUICK_SEEDS, "steps": QUICK_STEPS} | changes
        noise_cases = load_experiment(experiment).sweep.get("noise")
        if noise_cases:  # each has steps of its own
            changes["sweep.noise"] = [case | {"steps": QUICK_STEPS} for case in noise_cases]
    trials = job.sweep(experiment, changes)
    return group_trials([TrialFolder(Path(trial["checkpoint"])) for trial in trials])


def _scores(group: Group, name: str) -> list[float]:
    return [trial[name] for trial in group.trials]


def _lead(first: Group, second: Group) -> Estimate:
    return paired_lead(_scores(first, "return"), _scores(second, "return"))


def _updates_to_converge(group: Group) -> list[float]:
    """A run that gained nothing counts with its whole budget."""
    updates = []
    for trial, folder in zip(group.trials, group.folders, strict=True):
        by_step = {row["step"]: row["updates"] for row in folder.record()["curve"]}
        updates.append(by_step.get(trial["steps_to_converge"], trial["updates"]))
    return updates


def _budget(group: Group) -> str:
    trial = group.trials[0]
    return f"{len(group.trials)} seeds of {trial['env_steps']:,} steps ({trial['updates']:,} updates)."


def _draw(section: Section, name: str, groups: Mapping[str, Group], curves: tuple[str, ...] = ("return",)) -> None:
    figure, panels = new_figure(1, len(curves), width=2.2 + 3.2 * len(curves), height=3.2)
    for axes, curve in zip(panels, curves, strict=True):
        draw_curves(axes, list(groups.items()), curve)
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=2 * len(curves) + 1, fontsize=8, frameon=False)
    section.figure(name, figure, "Interquartile mean over seeds, with its 95% band.")


def _noise_study(findings: Findings, noise: float, groups: dict[str, Group]) -> None:
    adper = groups["sac-adper"]
    section = findings.section(f"Five algorithms at noise {noise:g}", _budget(adper))
    if noise == NOISES[0]:
        section.paragraph(
            "Figures are interquartile means over seeds of the exact return, acting greedily. A run has converged at "
            "the first of two neighbouring scores that show 90% of its gain, from the untrained return to the median "
            "of its last fifth. That says how soon a run levels off, not how well it does."
        )
    published = PUBLISHED_RETURN[noise]
    score = bootstrap(iqm, adper.returns)
    section.claim(Claim.near("SAC-ADPER's return", published["sac-adper"], score, RETURN_TOLERANCE))
    for name in ALGORITHMS[1:]:
        if published.get(name) == published["sac-adper"]:
            continue  # the paper claims no lead
        gap = published["sac-adper"] - published[name] if name in published else "does not converge"
        section.claim(Claim.above(f"SAC-ADPER's return less that of {name}", gap, _lead(adper, groups[name])))
    saved = paired_lead(_updates_to_converge(groups["sac"]), _updates_to_converge(adper))
    paper_saved = PUBLISHED_UPDATES[noise]["sac"] - PUBLISHED_UPDATES[noise]["sac-adper"]
    section.claim(Claim.above("Updates that SAC-ADPER saves over SAC in converging", paper_saved, saved))

    rows = [
        [
            name,
            published.get(name),
            bootstrap(iqm, group.returns),
            iqm(_scores(group, "sampled_return")) if "sampled_return" in group.trials[0] else None,
            iqm(_scores(group, "episode_length")),
            PUBLISHED_UPDATES[noise].get(name),
            bootstrap(iqm, _updates_to_converge(group)),
        ]
        for name, group in groups.items()
    ]
    columns = ["Algorithm", "Paper's return", "Return", "Sampling actions", "Episode length"]
    section.table([*columns, "Paper's updates", "Updates to converge"], rows)
    _draw(section, f"mode-noise-{noise:g}", groups, ("return", "episode_length", "actor_loss"))


def _threshold_study(findings: Findings, job: Job, chosen: Group) -> None:
    keep_all, discard_all = _groups(job, "paper-thresholds", {"sweep.env.threshold": [0, 1]})
    section = findings.section("Thresholds at noise 1.5", f"{_budget(chosen)} The runs at 0.98 are those above.")
    lead_of_keeping = _lead(keep_all, discard_all)
    section.claim(
        Claim.near("Return with no threshold", 5, bootstrap(iqm, keep_all.returns), RETURN_TOLERANCE),
        Claim.above("Return at 0.98 less that with no threshold", 2, _lead(chosen, keep_all)),
        Claim.above("Return with no threshold less that with all discarded", "does not converge", lead_of_keeping),
    )
    groups = {"threshold 0.98": chosen, "no threshold": keep_all, "all discarded": discard_all}
    section.table(["Setting", "Return"], [[name, bootstrap(iqm, group.returns)] for name, group in groups.items()])
    _draw(section, "mode-thresholds", groups)


def _unlearnable_shares(group: Group, references: Group) -> list[float]:
    """Per seed, the exact chance that a draw from the final buffer is unlearnable and has a large TD error.

    The policy of the same seed in `references` says which action is right.
    """
    shares = []
    for folder, reference in zip(group.folders, references.folders, strict=True):
        state = folder.state()
        assert state
        buffer = state["trainee"]["snapshot"]["buffer"]
        rows = buffer["rows"]
        priorities = buffer["priorities"]["values"]
        exponent = state["record"]["curve"][-1]["priority_exponent"]
        policy: Any = load_policy(reference.path)

        # A row begins with two observations, the action and the reward.
        features = policy.codec.features
        observations = rows[:, :features]
        actions = rows[:, 2 * features]
        rewards = rows[:, 2 * features + 1]

        right = policy.act(observations) == actions
        unlearnable = np.where(right, rewards < 0, rewards > 0)
        counted = unlearnable & (priorities >= LARGE_TD_ERROR)
        weights = np.where(rewards != 0, priorities**exponent, 0)  # equation 17, among the draws with a reward
        shares.append(float(weights[counted].sum() / weights.sum()))
    return shares


def _unlearnable_study(findings: Findings, job: Job, runs: Runs) -> None:
    per = runs[1.5, "sac-per"]
    adper = runs[1.5, "sac-adper"]
    four_fifths = adper.trials[0]["updates"] * 4 // 5
    [early] = _groups(job, "paper-thresholds", {"env.threshold": 0.98, "steps": 3000})
    [decayed] = _groups(
        job, "paper-thresholds", {"env.threshold": 0.98, "algorithm.priority_exponent.updates": four_fifths}
    )
    section = findings.section("Unlearnable samples at noise 1.5", _budget(adper))
    section.paragraph(
        "As in the paper, a sample is unlearnable if it pairs the action of the final SAC-ADPER policy with a negative "
        "reward, or another action with a positive one. The share is that of draws with a reward that are unlearnable "
        f"and have a TD error of at least {LARGE_TD_ERROR:g}. The paper's α needs 100,000 updates to reach 0, so its "
        "late share is tested on runs whose α reaches 0 after four fifths of this budget."
    )
    groups = {
        f"ADPER after {early.trials[0]['updates']:,} updates": early,
        "PER": per,
        "ADPER with the paper's α": adper,
        "ADPER with α run down to 0": decayed,
        "Uniform replay": runs[1.5, "sac"],
    }
    shares = {name: _unlearnable_shares(group, adper) for name, group in groups.items()}
    late = shares["ADPER with α run down to 0"]
    section.claim(
        Claim.near("Unlearnable share under PER", 0.10, bootstrap(iqm, shares["PER"]), 0.05),
        Claim.above("That share less ADPER's, once α is 0", 0.09, paired_lead(shares["PER"], late)),
        Claim.above("Return of ADPER, with α run down, less PER's", "higher", _lead(decayed, per)),
    )
    rows = [[name, bootstrap(iqm, shares[name]), bootstrap(iqm, group.returns)] for name, group in groups.items()]
    section.table(["Replay", "Unlearnable share", "Return"], rows)


def _schedule_study(findings: Findings, job: Job, runs: Runs) -> None:
    """Set each schedule of α against uniform replay, with the paper's settings and with jamlab's."""
    uniform, *prioritised = _groups(job, "alpha-schedules", {} if job.quick else {"seeds": 10})
    paper_schedules = {"constant": runs[0.75, "sac-per"], "linear": runs[0.75, "sac-adper"]}
    paper_schedules |= _by_shape(_groups(job, "paper-alpha-schedules"))
    _compare_schedules(findings, "paper", "the paper's settings at noise 0.75", runs[0.75, "sac"], paper_schedules)
    settings = "jamlab's settings for light noise, at noise 1.5"
    _compare_schedules(findings, "default", settings, uniform, _by_shape(prioritised))


def _by_shape(groups: list[Group]) -> dict[str, Group]:
    return {group.params["algorithm.priority_exponent.shape"]: group for group in groups}


def _compare_schedules(
    findings: Findings, name: str, settings: str, uniform: Group, schedules: dict[str, Group]
) -> None:
    section = findings.section(f"Does any α schedule beat uniform replay? With {settings}", _budget(uniform))
    section.paragraph(
        f"Uniform replay returns {bootstrap(iqm, uniform.returns)}. "
        "The intervals are not widened for making five comparisons."
    )
    for shape, group in schedules.items():
        section.claim(Claim.above(f"Return with {shape} α less uniform replay's", None, _lead(group, uniform)))
    _draw(section, f"mode-schedules-{name}", {"uniform": uniform} | schedules)
