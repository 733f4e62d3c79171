"""Runs a command on a Linux that lacks some calls, as a container's filter makes it.

python without.py unshare,landlock COMMAND…
"""

import ctypes
import errno
import os
import platform
import struct
import sys

CALLS = {
    "unshare": ({"x86_64": 272, "aarch64": 97}[platform.machine()], errno.EPERM),
    "landlock": (444, errno.ENOSYS),
}
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x50000, 0x7FFF0000
SET_NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2

steps = [(LOAD, 0, 0, 0)]
for number, error in map(CALLS.get, sys.argv[1].split(",")):
    steps += [(JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, FAIL | error)]
steps.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
prctl = ctypes.CDLL(None).prctl
assert prctl(SET_NO_NEW_PRIVS, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
assert prctl(SET_SECCOMP, ctypes.c_long(FILTER), program) == 0
os.execv(sys.argv[2], sys.argv[2:])
