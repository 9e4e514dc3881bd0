"""SavedModel export and its verification."""
