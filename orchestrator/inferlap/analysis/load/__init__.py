"""A server under load: its queue, and the rates at which it is tried."""
