"""The user's own code: finding it, hashing it, and running exactly what was hashed."""
