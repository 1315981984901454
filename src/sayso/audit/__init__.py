"""Reading the record back, and the two things that a root does to it: erasure and timestamps."""
