"""The settings of a Linux process that Python has no function for. Elsewhere these do nothing."""

import ctypes
import os
import struct
import sys
from contextlib import suppress

PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_SECCOMP = 4, 15, 22
PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 36, 38
SECCOMP_MODE_FILTER, CLONE_NEWUSER = 2, 0x1000_0000

# The chown and set*id families, and setgroups, under each architecture's ID in seccomp.
_OWNER_CALLS = {
    "x86_64": (0xC000003E, (92, 93, 94, 260, 105, 106, 113, 114, 116, 117, 119)),
    "aarch64": (0xC00000B7, (54, 55, 143, 144, 145, 146, 147, 149, 159)),
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _SUCCEED_AT_ONCE = 0x7FFF0000, 0x00050000


def adopt_orphans() -> None:
    """Makes this process the parent of each descendant whose own parent exits."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def hide_from_commands() -> None:
    """Stops commands from tracing this process, opening its files, or matching it as `python`."""
    _prctl(PR_SET_DUMPABLE, 0)
    _prctl(PR_SET_NAME, b"outlast")


def appear_as(uid: int) -> None:
    """Makes this process and its files appear to belong to `uid`, in a nested user namespace.

    If the system refuses that namespace, the process stays root.
    """
    _prctl(PR_SET_DUMPABLE, 1)  # Needed to write /proc/self/uid_map.
    if ctypes.CDLL(None).unshare(CLONE_NEWUSER) == 0:
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{uid} 0 1"),
            ("gid_map", f"{uid} 0 1"),
        ):
            with suppress(FileNotFoundError), open(f"/proc/self/{name}", "r+b", 0) as file:
                file.write(text.encode())


def ignore_changes_of_owner() -> None:
    """Installs a seccomp filter under which `chown`, `setuid` and the like succeed and do nothing.

    A sandbox has one user, so those calls would otherwise fail, and stop package managers.
    """
    if (known := _OWNER_CALLS.get(os.uname().machine)) is None:
        return
    architecture, calls = known
    # BPF, over `struct seccomp_data`: the architecture is at offset 4, and the call at offset 0.
    program = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, len(calls) + 1, architecture),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, len(calls) - place, 0, call) for place, call in enumerate(calls)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _SUCCEED_AT_ONCE),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    _prctl(PR_SET_NO_NEW_PRIVS, 1)
    _prctl(
        PR_SET_SECCOMP, SECCOMP_MODE_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
    )


def _prctl(option: int, *arguments: int | bytes) -> None:
    if sys.platform == "linux":
        padded = (*arguments, 0, 0, 0)[:4]
        words = [ctypes.c_ulong(one) if isinstance(one, int) else one for one in padded]
        if ctypes.CDLL(None, use_errno=True).prctl(option, *words):
            raise OSError(ctypes.get_errno(), f"prctl({option}) failed")
