"""Times whole calls beside scikit-learn and R, on all cores and in one run, with the objective that each reached."""
