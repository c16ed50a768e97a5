"""Choosing a working mode against a multi-function radar: the environment of the SAC-ADPER paper.

`scenario` describes the radar and `pulses` what it emits. `dynamics` flies missions against it, and `env` gives them
Gymnasium's interface. The radar's state is hidden: the paper reads it from one pulse with the `recogniser`, and the
`filter` infers it from all pulses so far. `evaluator` scores policies, with the exact `values` where it can.
"""
