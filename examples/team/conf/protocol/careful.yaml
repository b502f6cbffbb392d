# The default protocol, with more patience for a shared machine.
name: default
min_rounds: 15
settle_secs: 30
