"""Fork servers, the trial processes that they fork, and the messages between them."""
