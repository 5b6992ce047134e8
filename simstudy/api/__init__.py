"""The only layer that joins the others."""
