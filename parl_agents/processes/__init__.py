"""Other processes that answer calls, and the user's code on its way to them. No Paddle here."""
