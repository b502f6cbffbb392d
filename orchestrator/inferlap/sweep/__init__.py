"""Turns a command line and its files into validated cases and cohorts. Hydra is used only here.

`planning.plan` is the way in. Below it are five packages, each of which imports only those after it: `expanding`,
`composing`, `finding`, `checking` and `syntax`.
"""
