"""What a backend needs to measure a language model, whatever the runtime: its tokens and its cache."""
