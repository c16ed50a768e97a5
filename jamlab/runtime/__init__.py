"""Starting or joining Ray with its outward defaults off."""

from jamlab.runtime.ray_session import start_ray

__all__ = ["start_ray"]
