"""One module for each kind of finding, named after it.

A module has a docstring whose first line says what passing means, an `ORDER` that places causes
before their effects, and `check(exam)`, which returns findings or raises `NotApplicableError`.
"""
