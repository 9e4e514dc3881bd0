"""A routing instance, called a mission, with its constraints and the flags that describe it."""
