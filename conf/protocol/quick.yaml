# A first look, with a wider interval.
name: quick
rounds: 3
turns: 8
