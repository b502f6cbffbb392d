# One process, back to back, to show throttling.
name: sustained
loop: sustained
duration_secs: 30
max_samples: 200000
