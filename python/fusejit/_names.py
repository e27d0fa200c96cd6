"""What the names of a call's arguments stand for."""

MODULATIONS = ("x_gate", "mod_scale", "mod_shift")
INPUTS = ("x", "weight", "bias", "input_bias", "residual", *MODULATIONS, "static_scale", "amax_limit")
OUTPUTS = ("y", "residual_out", "scale", "mean", "variance", "rstd", "norm", "y_unquantized")
TENSORS = frozenset(INPUTS + OUTPUTS)
NUMBERS = frozenset(("eps", "residual_alpha", "weight_offset", "multiplier", "min", "max"))
