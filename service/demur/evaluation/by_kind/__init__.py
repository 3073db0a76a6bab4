"""What an evaluation measures only for some heads or rules. `choice.py` picks among the others."""
