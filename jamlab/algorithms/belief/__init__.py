"""`belief`: learn the radar's transitions from noisy missions, and plan on a belief over its state."""
