"""The fast Fourier transform (FFT)."""
