"""Measures a bundle on labelled rows.

Start at `run.evaluate`, which returns a `results.Evaluation`. Each module beside those two holds
one measurement, with its typed result, its JSON, its tables and its charts. Whatever depends on
the head or the rule is in `by_kind`.
"""
