"""The calls of a mixture of experts: the choice, the experts' products, and the weighted sum of their rows."""
