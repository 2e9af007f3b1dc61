"""Multi-agent environments, all behind one batched interface. No Paddle here."""
