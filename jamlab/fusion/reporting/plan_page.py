"""A planned campaign as a page."""

from pathlib import Path

from jamlab import __version__
from jamlab.files import to_json
from jamlab.fusion.reporting.plan import Plan
from jamlab.pages import Page, Table


def plan_page(plan: Plan) -> Page:
    names = ", ".join(Path(name).name for name in plan.files)
    page = Page(f"Plan for {names}" if names else "Plan" if plan.reference else "Plan for an assumed curve")
    for line in plan.requirement_lines():
        page.paragraph(line)
    page.note(" ".join(plan.advice_lines()), "good" if plan.advice and plan.advice.reached else "bad")
    for warning in plan.warnings:
        page.note(warning, "warning")
    if advice := next(
        (each for each in (plan.advice, plan.as_estimated) if each and each.reached and each.trials), None
    ):
        page.heading("Trials" if advice is plan.advice else "Trials, if the curve is as estimated")
        rows = [
            [plan.axis.text(level), n, advice.days, n * (advice.days or 1)]
            for level, n in advice.trials_by_level.items()
        ]
        if advice.days:
            page.add_table(Table(["Level", "Trials a day", "Days", "Trials"], rows), "trials")
        else:
            page.add_table(Table(["Level", "Trials"], [row[:2] for row in rows]), "trials")
    page.heading("Data and settings")
    for name, digest in plan.files.items():
        page.paragraph(f"{Path(name).name}, SHA-256 {digest}")
    changed = plan.settings.model_dump(exclude_defaults=True, exclude={"require"}) | {"seed": plan.settings.seed}
    page.code(to_json({"jamlab": __version__, "settings": changed}, indent=2))
    return page
