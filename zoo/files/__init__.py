"""Reading users' files in their many formats, and writing files atomically."""
