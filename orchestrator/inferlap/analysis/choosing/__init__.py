"""Which case to ship: the workloads, the budget, and the choice within it."""
