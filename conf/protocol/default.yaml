# Short paired turns: 10 rounds, and more while a latency has not settled.
name: default
