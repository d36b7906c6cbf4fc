"""What to do with each latent, and why."""
