"""Compiled code, kept from one run to the next in the user's cache folder."""

import os
import re
from contextlib import suppress
from pathlib import Path

FOLDER = "JAX_COMPILATION_CACHE_DIR"


def enable() -> None:
    """To be called before JAX is imported. The user's own settings stand."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault(FOLDER, os.path.join(home, "jaxsmo"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def absorbs(warning: str) -> bool:
    """Whether this is JAX's warning of a cache that it cannot use, which only costs time.

    JAX never rewrites an entry that a full disk or Ctrl-C cut short, so that function's entries are removed.
    """
    found = re.match(r"Error (reading|writing) persistent compilation cache entry for '(\w+)'", warning)
    if found and os.environ.get(FOLDER):
        with suppress(OSError):
            for entry in Path(os.environ[FOLDER]).glob(f"{found[2]}-*-cache"):
                entry.unlink()
    return bool(found)
