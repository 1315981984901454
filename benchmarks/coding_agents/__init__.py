"""The three real coding clients under sayso, against a scripted model."""
