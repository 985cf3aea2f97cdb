"""A graph as a stand-alone library: lanewise's own kernels, binder, walker and pool behind C."""
