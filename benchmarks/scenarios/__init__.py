"""Each module has `run(pods, length)`, which measures and returns a Report.

`length` scales how long it measures: 1 is the full time.
"""
