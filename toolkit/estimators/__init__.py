"""From steps to a row for each episode, and from rows to intervals.

To add an estimate, subclass `base.Estimator` in a file of its own, and make it an attribute of
`collection.Estimators`. The columns that it gives are then in the report's `table`.
"""
