"""Tells how a launch divides its work, and how much of that work it really does.

The tuner compares two such descriptions, so that no edit wins by doing less. With
`grid = (2048 // 768,)`, for example, the windows reach 1,536 of an input's 2,048 rows.

| module | its job |
|---|---|
| `description` | Writes `tiling.json`. |
| `accesses`, `parts` | List what each block of the kernel loads, stores and copies. |
| `rings` | Finds the buffers whose slots take turns. |
| `windows` | Places the grid's blocks in their arrays. |
| `lanes` | Works out where those accesses fall, for all steps and trips at once. |
| `coverage`, `boxes` | Count the distinct elements that they reach. |
| `sweeps` | Finds the loops that go through an axis in equal slices. |
| `partial_blocks` | Finds the padding that may reach a result. |
| `effort` | Adds up FLOPs and vector ops. |
"""
