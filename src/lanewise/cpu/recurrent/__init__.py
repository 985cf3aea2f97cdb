"""The time loop of recurrent layers, and their cells."""
