"""What the held-out predictions say of a model: scores, baselines, and the noise behind its intervals."""
