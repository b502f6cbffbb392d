# Short paired turns: 10 rounds, and up to 40 while the machine is noisy.
name: default
