"""A PyTorch network that learns the direction of stripes in noisy, generated images."""
