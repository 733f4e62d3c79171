"""Runs a trial's kernel alone in Pallas's interpreter, on random inputs.

`keeper` chooses the moment, `inputs` the operands, and `effort` tells beforehand what the
run would take. `interpreter` makes the run, and `writing` stores its results.
`cyclelens-tune` compares two such files.
"""
