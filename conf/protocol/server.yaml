# Random arrivals at protocol.rate_per_s, or a search for the highest rate that meets budget.p99_us.
name: server
loop: server
duration_secs: 12
max_secs: 600
min_rounds: 3
