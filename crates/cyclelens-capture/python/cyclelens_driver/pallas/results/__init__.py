"""Runs a trial's kernel alone in Pallas's interpreter, on random inputs.

`inputs` chooses the operands, `effort` tells beforehand what the run would take,
`interpreter` makes it, and `writing` stores its results. `cyclelens-tune` compares two
such files.
"""
