"""The fitted model as an immutable value that predicts, with its scores, intervals and diagnostics."""
