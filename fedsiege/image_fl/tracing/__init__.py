"""Read a module's forward pass as a `torch.fx` graph of the stages that the kernels have."""
