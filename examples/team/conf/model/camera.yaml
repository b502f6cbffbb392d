path: mobilenet_v1
name: camera
budget:
  peak_rss_bytes: 300MiB
