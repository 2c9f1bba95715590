"""Tiny studies on files. The privacy suite runs on each, and every registered kind needs one.

A scenario is a function that writes `study.toml`, `cohort.toml` and a dozen patients' files, at
three sites, into a folder. It may return `KEY=VALUE` settings to lay over the study.
"""

from gnnmed.registry import import_all

_scenarios = {}


def scenario(write):
    _scenarios[write.__name__] = write
    return write


def scenarios():
    import_all(__name__)
    return dict(sorted(_scenarios.items()))
