"""The operators that compute each element of their output from the same one of their inputs.

They all broadcast, so they do not care how a tensor's elements are arranged.
"""

POINTWISE = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min"),
    *("Abs", "Neg", "Sqrt", "Exp", "Log", "Erf", "Identity"),
    *("Relu", "LeakyRelu", "Elu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu"),
)
