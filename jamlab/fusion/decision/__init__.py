"""From trials to decisions: the verdict on a requirement, and the campaign that would earn one.

`exact_test` is the test, and `assumptions` gives it its bounds. `verdict` applies it, `further_trials` says what is
still missing, and `verdict_text` words both. `sample_size` and `staged` size a campaign, and `plan_verdict` holds the
trials to it. `curve_answers` and `fit_checks` concern the fitted curve.
"""
