"""Event counts through PAPI and perf_event. This package needs only the standard library."""
