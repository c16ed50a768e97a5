"""Compiled loops for small networks on a CPU. They know nothing of RLlib."""

from pathlib import Path

from jamlab.caches import drop_stale_loops

drop_stale_loops(Path(__file__).parent)
