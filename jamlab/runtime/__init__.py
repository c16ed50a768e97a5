"""Ray alone: starting or joining it with its outward defaults off, and examining a cluster's hosts."""

from jamlab.runtime.ray_session import start_ray

__all__ = ["start_ray"]
