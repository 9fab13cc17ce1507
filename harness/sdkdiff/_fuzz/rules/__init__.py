"""How to add each operator to a draft so that the model stays valid. `operators.py` lists which rule is whose."""
