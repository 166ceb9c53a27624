"""From arguments to an exit code: start-up, one line for each warning or error, and a prompt end."""

import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from jaxsmo.cli import compile_cache
from jaxsmo.cli.arguments import parse

FAILED, INTERRUPTED, BROKEN_PIPE = 1, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. Without `arguments`, run this process's own and end the process."""
    options = parse(sys.argv[1:] if arguments is None else arguments)
    if arguments is not None:
        return _run(_command(options.command), options)
    compile_cache.enable()
    # An extension module that is interrupted while it loads may crash, or report something else.
    usual = signal.signal(signal.SIGINT, lambda *_: _end(_fail("interrupted", INTERRUPTED)))
    gc.disable()  # imports make many objects and no garbage
    command = _command(options.command)
    # tqdm's own lock is a named semaphore, which a prompt exit would leave behind.
    import_module("tqdm").tqdm.set_lock(threading.RLock())
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGINT, usual)
    _end(_run(command, options))


def _command(name: str) -> Callable[[Any], None]:
    return import_module(f"jaxsmo.cli.{name}").run


def _run(command: Callable[[Any], None], options: Any) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning
        try:
            command(options)
            sys.stdout.flush()
        except KeyboardInterrupt:
            return _fail("interrupted", INTERRUPTED)
        except BrokenPipeError:  # the reader has seen enough
            return BROKEN_PIPE
        except OSError as error:
            return _fail(f"error: {error.filename or 'output'}: {error.strerror or error}")
        except MemoryError as error:
            return _fail(f"error: out of memory; lower -m, or use fewer rows. {error}")
        except (ValueError, TypeError, ImportError) as error:
            return _fail(f"error: {error}")
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if not compile_cache.absorbs(str(message)):
        _say(f"warning: {message}")


def _fail(message: str, code: int = FAILED) -> int:
    _say(message)
    return code


def _say(message: str) -> None:
    print("jaxsmo:", " ".join(message.splitlines()).strip(), file=sys.stderr)


def _end(code: int) -> NoReturn:
    """A normal exit would wait for a compilation in another thread, and then spend time freeing everything."""
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(code)
