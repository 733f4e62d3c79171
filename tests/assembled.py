"""Traces put together by hand, for what no public trace has: counters, lanes, SparseCores."""

import json
import shutil
import subprocess

from support import PYTHONS, REPO
from wire import decode, encode

US = 1_000_000


class Plane:
    """Times are in picoseconds. With `base`, it adds to a real plane."""

    def __init__(self, name, base=b"", **stats):
        self.parts = [base or encode((2, name))]
        self.kinds, self.names, self.descriptions = {}, {}, {}
        self.parts += [encode((6, stat)) for stat in self._stats(stats)]

    def line(self, name, events):
        """Each event is a name, a start, a duration and its stats."""
        fields = [(1, len(self.parts) + 1000), (2, name)]
        for kind, start, duration, stats in events:
            head = [(1, self._id(self.kinds, kind)), (2, start), (3, duration)]
            fields.append((4, encode(*head, *((4, s) for s in self._stats(stats)))))
        self.parts.append(encode((3, encode(*fields))))
        return self

    def describe(self, kind, **stats):
        """Stats that all events of this name share."""
        self.descriptions[kind] = [(5, stat) for stat in self._stats(stats)]
        return self

    def __bytes__(self):
        def entry(number, name):
            described = encode((1, number), (2, name), *self.descriptions.get(name, []))
            return encode((1, number), (2, described))

        entries = (
            (field, entry(number, name))
            for field, table in ((4, self.kinds), (5, self.names))
            for name, number in table.items()
        )
        return encode((1, b"".join(self.parts) + encode(*entries)))

    def _stats(self, stats):
        fields = {float: 2, int: 3, str: 5, bytes: 6}
        return [
            encode((1, self._id(self.names, name)), (fields[type(value)], value))
            for name, value in stats.items()
        ]

    @staticmethod
    def _id(table, name):
        return table.setdefault(name, len(table) + 100_000)


def split_off(trace, name):
    """One plane of a real trace, and the rest of the trace."""
    fields = decode(trace.read_bytes())
    (plane,) = (v for n, v in fields if n == 1 and dict(decode(v))[2] == name.encode())
    return plane, encode(*(field for field in fields if field[1] is not plane))


def ask_xprof(workspace, trace, *question):
    # XProf writes its caches beside the trace.
    (folder := workspace.root / f"oracle-{question[0]}").mkdir()
    copy = shutil.copyfile(trace, folder / "host.xplane.pb")
    command = [PYTHONS["xprof"], REPO / "tests/xprof_oracle.py", copy, *question]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)
