"""The experiments that come with the package."""

from pathlib import Path


def shipped_experiments() -> dict[str, Path]:
    """The file of each experiment that comes with the package, by its name."""
    folder = Path(__file__).parents[2] / "tune_configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
