"""`self-play`: both sides of a two-player zero-sum game, learned from sampled rewards.

The method is magnetic mirror descent: Sokota et al. (2023), "A unified approach to reinforcement learning, quantal
response equilibria, and two-player zero-sum games". Each player follows its advantages, and is pulled toward a magnet
that trails its own strategy. That damps the circling of plain gradient play, and what is left of it averages out. A
weak pull toward uniform play, which fades, keeps every action in use.

`survey` says what a game's players recall and how they are held: in a `table` or a `network`. `experience` plays them
and takes notes, `training` makes a batch of that, and `algorithm` is the loop on RLlib. `policy` is what is saved.
`opponent` uses the same learners against a frozen policy, to bound its exploitability.
"""
