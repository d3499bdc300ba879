"""Changes to a graph that keep its function, and make the CPU provider run it faster.

`catalog.py` lists the rules, and is all that is imported for a model that none of them can match.
"""
