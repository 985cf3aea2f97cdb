"""The GPU back end: graphs lowered to WGSL compute shaders, and run through WebGPU."""
