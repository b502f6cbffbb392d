# The backend that is the default for each model's format.
name: auto
