# Sends requests at random times, and counts each one's latency from when it was due.
# To search for the highest rate instead, remove rate_per_s and add `budget.p99_us: 5ms`.
model: mlp
protocol:
  name: server
  rate_per_s: [200, 1000]
profile: false
