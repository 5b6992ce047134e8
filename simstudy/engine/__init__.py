"""Random streams, blocks of replications, workers and back ends. Knows no method."""
