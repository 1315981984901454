"""What humans do while agents work: answer held calls, release `once` calls, and revoke grants."""
