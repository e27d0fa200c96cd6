"""narrow(), and linear on what quantize() writes."""
