"""The runs that stand behind simulated records. `jamlab trials` names them in the column `origin`."""

from jamlab.fusion.reading.names import plain
from jamlab.fusion.reading.tables import Table
from jamlab.simulation_file import ORIGIN_LINK


def training_links(table: Table) -> set[tuple[str, str]]:
    """Each kind of link with its id."""
    origins = (value for column in table.columns if plain(column.name) == "origin" for value in column.values)
    return {link for origin in origins for link in ORIGIN_LINK.findall(str(origin))}
