"""Tables before encoding: frames, formulas, parsed columns, the response and the folds."""
