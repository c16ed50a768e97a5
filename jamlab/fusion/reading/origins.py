"""Which training runs stand behind simulated records. `jamlab trials` names them in the column `origin`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from jamlab.fusion.reading.tables import Table
from jamlab.simulation_file import ORIGIN_LINK


def noting_origins(table: Table, links: set[tuple[str, str]]) -> Table:
    """The same table, which adds each (kind, id) to `links` as its rows are read."""
    names = [name.casefold() for name in table.header.names]
    if "origin" not in names:
        return table
    column = names.index("origin")

    def rows() -> Iterator[Any]:
        for number, cells in table.rows:
            links.update(ORIGIN_LINK.findall(str(cells[column])) if column < len(cells) else ())
            yield number, cells

    return replace(table, rows=rows())


def training_tags(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """MLflow tags for the run that fuses these records."""
    ordered = sorted(links)
    return {f"jamlab.{kind}": ",".join(id_ for other, id_ in ordered if other == kind) for kind in dict(ordered)}
