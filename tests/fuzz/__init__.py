"""Seeded fuzzing: `python -m tests.fuzz --help`.

A target is a function of a scratch folder that returns a case: a function of a random generator and of `note`, which
it tells what it is about to try. A case passes by returning.
"""
