"""The average effect of a column: `study` reads the rows, `nuisance` trains networks, `contrasts` estimates."""
