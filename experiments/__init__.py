"""Studies that reproduce published results. Run one as `python -m experiments.<name>`."""
