"""The two back ends of torch.compile."""
