"""Writes a graph or a program for use outside lanewise."""
