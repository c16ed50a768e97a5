"""What a reader needs in order to sign a verdict: how far it rests on other stages, its data and its assumptions."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from jamlab import __version__
from jamlab.fusion.decision.verdict import BORROWED, DEMONSTRATED
from jamlab.fusion.reporting.summary import Summary
from jamlab.fusion.reporting.wording import diagnostics_line

MOST_NAMED = 3


def reliance(summary: Summary) -> str:
    *others, reference = summary["stages"]
    own = f"the {reference['trials']:,} trials of '{reference['name']}'"
    if not others:
        return f"Everything here rests on {own} alone."
    names = " and ".join(f"'{stage['name']}'" for stage in others)
    names = names if len(others) <= MOST_NAMED else f"the {len(others)} other stages"
    verdicts, borrowed = summary["verdicts"], summary["borrowed_trials"]
    sentences = []
    if any(
        each["status"] in (BORROWED, DEMONSTRATED) and each["reference_probability"] < each["confidence"]
        for each in verdicts
    ):
        sentences.append(f"Without {names} the requirement is not shown: {own} fall short by themselves.")
    elif verdicts:
        sentences.append(f"The verdict takes nothing from {names}: it rests on {own} alone.")
    if borrowed is None:
        sentences.append(f"The curve below mixes {names} with {own}, to a degree that this method cannot state.")
    else:
        share = borrowed / (borrowed + reference["trials"])
        sentences.append(f"The curve below takes about {share:.0%} of its information from {names}.")
    return " ".join(sentences)


def record_lines(summary: Summary, files: Mapping[str, str], by_level: bool) -> Iterator[tuple[str, str]]:
    for name, digest in files.items():
        yield "Input file", f"{Path(name).name}, SHA-256 {digest}"
    yield "Counts as fitted", f"SHA-256 {summary['data_sha256']}"
    counts = (f"{each['name']}: {each['successes']:,} of {each['trials']:,} succeeded" for each in summary["stages"])
    yield from (("Trials", each) for each in (["; ".join(counts)] if len(summary["stages"]) <= MOST_NAMED else counts))
    settings = summary["settings"]
    if summary["verdicts"]:
        yield "Test", "The reference's trials must refute every logistic curve that just misses the requirement."
        yield "Assumed for the verdict", " ".join(_assumptions(summary))
    bounds = (f"{key} {'estimated' if key in summary['priors'] else 'fixed'}" for key in ("floor", "ceiling"))
    axis = ", on a log axis" if settings["log"] else ""
    if by_level:
        nearest = f"The inflection and the growth rate are those of the nearest {settings['link']} curve{axis}."
        yield "Curve", f"The {summary['method']} method: a rate at each level, joined by straight lines. {nearest}"
        yield "Sampling", f"Seed {settings['seed']}; {summary['diagnostics']['draws']:,} independent draws."
    else:
        yield "Curve", f"The {summary['method']} method: {settings['link']} link, {', '.join(bounds)}{axis}."
        yield "Sampling", f"Seed {settings['seed']}; diagnostics {diagnostics_line(summary)}."
    yield "Warnings", f"{len(summary['warnings'])}, shown above." if summary["warnings"] else "None."
    yield "Software", f"jamlab {__version__}"


def _assumptions(summary: Summary) -> Iterator[str]:
    groups, direction = summary["groups"], summary["settings"]["direction"]
    if groups:
        kind = f"values of '{groups['column']}'" if groups["column"] else "repeated rows"
        yield f"The {kind} are a random sample of those that the requirement is about."
    else:
        yield "Trials are independent, and made under the conditions that the requirement is about."
    yield "Success has no dip between the levels tried."
    if direction != "auto":
        yield f"Success never {'falls' if direction == 'rising' else 'rises'} as the level rises (stated, not tested)."
    if summary["settings"]["accept_borrowed"]:
        yield "The other stages have no bias too small to detect (stated, not tested)."
    yield "The number of trials did not depend on their outcomes."
