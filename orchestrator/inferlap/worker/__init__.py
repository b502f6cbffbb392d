"""What happens on a node. Trial processes import this package, so it loads nothing by itself.

`trial/` runs in the forked processes. Everything else runs in the node's own:

- `node` takes a cohort and `cohort` leads it through, in parts if `crowding` says so. `events` tell the driver.
- `fitting` and `prepare` make each case a `bench`, from which `servers` and `process` fork its trials.
- `timing` takes the rounds and fills each case's `series`; `passes/` then measures operators and counters.
- `summary`, `pairing` and `cautions` make the case's row, and `records` holds all rows for the commit.
- `machine`, `topology`, `locks`, `reference` and `roof` know the machine.
"""
