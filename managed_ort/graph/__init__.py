"""A model's nodes and tensors, the table of operators, and the facts that they prove."""
