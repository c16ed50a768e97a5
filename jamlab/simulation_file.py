"""The layout of the file that `jamlab trials` writes and `jamlab fuse` recognises.

It stands outside both packages, so that neither imports the other. Each row's `origin` reads like
`simulated by jamlab: POLICY training_run=ID simulation=ID trials_seed=0`.
"""

import re
from collections.abc import Iterable

SIMULATION_COLUMNS = ("stage", "sir", "successes", "trials", "origin", "format")
LEVEL_UNIT = "dB"  # unless the header names another, as in `sir (km)`
ORIGIN_LINK = re.compile(r" (training_run|training_trial|simulation)=([0-9a-f]+)")
ORIGIN_START = "simulated by jamlab: "
_SEEDED_RUN = re.compile(r" simulation=([0-9a-f]+)(?: trials_seed=(\d+))?")

Link = tuple[str, str]  # a kind of source, and its id


def origin_text(policy: str, links: Iterable[Link], simulation: str, seed: int) -> str:
    """Every row says that it is simulated, by which policy and from which seed, so all survive copying and merging."""
    sources = [f"{kind}={id_}" for kind, id_ in links]
    return " ".join([ORIGIN_START + policy, *sources, f"simulation={simulation}", f"trials_seed={seed}"])


def seeds_in(origins: Iterable[str]) -> dict[str, int | None]:
    """The seed of each simulation that the origins name; None where its file does not record one."""
    seeds = {}
    for origin in origins:
        for simulation, seed in _SEEDED_RUN.findall(origin):
            seeds[simulation] = int(seed) if seed else None
    return seeds


def link_tags(links: Iterable[Link]) -> dict[str, str]:
    """MLflow tags for a run that rests on these sources."""
    ids_by_kind: dict[str, list[str]] = {}
    for kind, id_ in sorted(set(links)):
        ids_by_kind.setdefault(kind, []).append(id_)
    return {f"jamlab.{kind}": ",".join(ids) for kind, ids in ids_by_kind.items()}


def is_simulation_header(names: Iterable[str]) -> bool:
    """The file stays itself when columns are moved or added. `names` are in lower case, without units."""
    return set(SIMULATION_COLUMNS) <= set(names)
