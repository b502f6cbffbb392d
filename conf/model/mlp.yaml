# Built in: 784-128-64-10 with seeded weights, in the format that the backend reads.
path: mlp
