"""SavedModel export, its verification, servers and their client."""
