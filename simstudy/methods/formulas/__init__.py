"""From a table and a formula to a design matrix, for every pack."""
