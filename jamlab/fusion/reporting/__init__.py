"""A fusion's result, in words, figures and files.

`fitted` holds the fits, and `summary` works every answer out from them as JSON values. The rest only presents those:
`curve_text` in words, `tables` as CSV, `opening` and `page` as HTML with `plots`, and `saved_results` in a folder and
in MLflow. `result` is what users hold, and `plan` is all of this for a planned campaign.
"""
