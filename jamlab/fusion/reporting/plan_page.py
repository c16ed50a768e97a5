"""A planned campaign as a page: the test order on one sheet, to be signed before the first trial."""

from pathlib import Path

from jamlab import __version__
from jamlab.files import to_json
from jamlab.fusion.reporting.plan import Plan
from jamlab.pages import Page


def plan_page(plan: Plan) -> Page:
    names = ", ".join(Path(name).name for name in plan.files)
    title = f"Test order, from {names}" if names else "Test order"
    page = Page(f"{title}: {plan.condition}" if plan.condition else title)
    with page.sheet():
        for line in plan.requirement_lines():
            page.paragraph(line)
        page.note(" ".join(plan.advice_lines()), "good" if plan.advice and plan.advice.reached else "bad")
        if plan.order:
            page.add_table(plan.table(plan.order), "trials")
        for line in plan.caution_lines():
            page.paragraph(line)
        if plan.order:
            page.signature("For the trials, the pass criterion and the assumptions above, before the first trial.")
    plain = plan.without_assumption
    if plain and plain.reached and plain.trials:
        page.heading("The trials with no assumption")
        page.add_table(plan.table(plain), "trials-with-no-assumption")
    for warning in plan.warnings:
        page.note(warning, "warning")
    page.heading("Data and settings")
    for name, digest in plan.files.items():
        page.paragraph(f"{Path(name).name}, SHA-256 {digest}")
    changed = plan.settings.model_dump(exclude_defaults=True, exclude={"require"}) | {"seed": plan.settings.seed}
    page.code(to_json({"jamlab": __version__, "settings": changed}, indent=2))
    return page
