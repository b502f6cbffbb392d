# Built in: MobileNet v1 with seeded weights, in the format that the backend reads.
path: mobilenet_v1
