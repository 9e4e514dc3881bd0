"""One folder per problem. Each is found by its name and exposes `PROBLEM`."""
