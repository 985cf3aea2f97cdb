"""PyTorch's modules as models, and a back end for `torch.compile`. Both go through ONNX."""
