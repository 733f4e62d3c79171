"""Writes the cases' op graphs as the driver does. It runs with today's JAX."""

from cyclelens_driver.pallas import op_graph

from oracle import lowering

if __name__ == "__main__":
    lowering.serve(lambda module: {"graph": op_graph.text(module, {})})
