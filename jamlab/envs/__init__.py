"""Gymnasium environments and their exact solutions. Importing this package registers them."""

import gymnasium

from jamlab.envs.catalog import ENVIRONMENTS

for _id, _entry in ENVIRONMENTS.items():
    gymnasium.register(_id, entry_point=_entry.single, vector_entry_point=_entry.vector)
