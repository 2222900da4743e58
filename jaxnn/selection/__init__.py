"""Model selection: checks the settings, trains learners on the folds, and chooses or blends them."""
