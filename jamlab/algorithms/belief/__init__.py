"""`belief`: learn the radar's transitions from noisy missions, and plan on a belief over its state.

`explorer` flies missions by draws from the `posterior`, and `estimator` refits that with the forward-backward pass in
`smoothing`. `algorithm` runs this loop on RLlib. The result is a `policy`, which may go on `adapting` to `changes`.
"""
