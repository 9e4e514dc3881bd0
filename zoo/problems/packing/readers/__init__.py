"""Reading pods and nodes, from tables and from what kubectl writes."""
