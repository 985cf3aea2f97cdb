"""Reading images between their pixels: grid sampling and RoI align."""
