"""The console for a team: people sign in, and sign their answers, with passkeys. It holds no person's key."""
