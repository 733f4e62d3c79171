"""Asks the real XProf about a trace, and prints JSON. Runs in XProf's own environment.

Usage: xprof_oracle.py TRACE (TOOL | sources OP BUNDLE...)
"""

import json
import sys

from xprof.convert import _pywrap_profiler_plugin as xprof

trace, tool, *rest = sys.argv[1:]
if tool == "sources":
    answers = (
        xprof.get_llo_static_analysis_json(
            trace, mode="source_for_bundle", hlo_op=rest[0], bundle=int(bundle)
        )
        for bundle in rest[1:]
    )
    print(json.dumps([json.loads(answer)["data"]["sources"] for answer in answers]))
else:
    table = json.loads(xprof.xspace_to_tools_data([trace], tool, {})[0])
    # Some tools add a table of diagnostics.
    table = table[0] if isinstance(table, list) else table
    names = [column["id"] for column in table["cols"]]
    rows = ([cell and cell.get("v") for cell in row["c"]] for row in table["rows"])
    print(json.dumps([dict(zip(names, row, strict=False)) for row in rows]))
