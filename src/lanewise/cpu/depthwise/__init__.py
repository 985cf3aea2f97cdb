"""Windows that keep channels apart: depthwise convolutions and pools."""
