"""What a run has read, which of it is trusted, and where the values in a call came from."""
