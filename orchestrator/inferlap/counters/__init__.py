"""Counts CPU events through PAPI and perf_event. This package needs only the standard library, on Python 3.10.

`probe` finds out what counts on a machine, and how a set of events must be split to fit its PMU (the CPU's
performance monitoring unit). A trial then opens a provider from `trying.PROVIDERS`, and reads it through `meter`.
`energy` has providers of its own, for sensors that see more than one process.
"""
