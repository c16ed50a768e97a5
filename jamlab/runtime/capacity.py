"""How much work fits on a cluster now, and saying what is missing when none runs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jamlab.notices import notify
from jamlab.runtime.hosts import live_nodes
from jamlab.runtime.ray_session import is_private

PATIENCE_SECONDS = 30.0  # longer than a worker takes to start


@dataclass(frozen=True)
class Need:
    """Of one trial or task: a CPU and `gpus` on one host, and for each of its `actors` a CPU on any."""

    gpus: float = 0
    actors: int = 0

    def slots(self, nodes: Mapping[str, Any] | None = None) -> int:
        """How many fit at once."""
        offers = [node["Resources"] for node in (live_nodes() if nodes is None else nodes).values()]
        cpus = [int(offer.get("CPU", 0)) for offer in offers]
        per_gpu = int(1 / self.gpus + 1e-9) if self.gpus else 0  # a share cannot span two GPUs
        homes = (min(own, int(offer.get("GPU", 0)) * per_gpu) for own, offer in zip(cpus, offers, strict=True))
        return min(sum(cpus) // (1 + self.actors), sum(homes) if self.gpus else sum(cpus))

    def __str__(self) -> str:
        return f"{1 + self.actors} CPU" + f" and {self.gpus:g} GPU" * bool(self.gpus)


class WaitNotice:
    """Says what a `kind` of work waits for, when none has `advanced`. A cluster may grow, so waiting is no error."""

    def __init__(self, kind: str, advanced: str, need: Need) -> None:
        self._kind, self._advanced, self._need = kind, advanced, need
        self._active, self._looked = time.monotonic(), -PATIENCE_SECONDS
        self._said: set[str] = set()

    def look(self, progress: bool) -> None:
        """Call it often."""
        now = time.monotonic()
        if progress or is_private():
            self._active = now
            self._said.discard("fit")
        elif now - self._looked >= 1:
            self._looked = now
            if not self._need.slots():
                self._say("fit", "Waiting for a host to join")
            elif now - self._active > PATIENCE_SECONDS:
                self._say("free", f"No {self._kind} has {self._advanced} for {PATIENCE_SECONDS:g} s")

    def _say(self, reason: str, headline: str) -> None:
        import ray

        if reason not in self._said:
            self._said.add(reason)
            total, free = ray.cluster_resources(), ray.available_resources()
            kinds = ("CPU", "GPU") if self._need.gpus else ("CPU",)
            offer = " and ".join(f"{total.get(kind, 0):g} {kind} ({free.get(kind, 0):g} free)" for kind in kinds)
            notify(
                f"{headline}: a {self._kind} needs {self._need}, and the cluster has {offer}. "
                "`ray status` on the head shows more."
            )
