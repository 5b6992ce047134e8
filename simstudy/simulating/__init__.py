"""Running, checking, replaying and solving studies: the layer that joins study, engine, store, measures and report."""
