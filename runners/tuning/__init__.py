"""One tuning job: the budget, screening and the finals."""
