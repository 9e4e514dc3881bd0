"""Sources, objectives and update rules, written against the contracts and chosen in gin."""
