"""The command as a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jaxsmo.cli import compile_cache, main
from jaxsmo.cli.output import write_rows

COMMAND = [sys.executable, "-m", "jaxsmo"]


@pytest.fixture
def environment(tmp_path):
    inherited = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    return inherited | {"PYTHONPATH": str(Path(__file__).parents[2]), "XDG_CACHE_HOME": str(tmp_path / "cache")}


@pytest.mark.parametrize("command", ["", "train", "predict", "sweep", "demo"])
def test_help_imports_no_library(command, environment):
    arguments = [sys.executable, "-X", "importtime", *COMMAND[1:], *command.split(), "--help"]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "usage: jaxsmo" in done.stdout and "argparse" in imported and not {"jax", "numpy"} & imported


@pytest.mark.parametrize("arguments", [[], ["train"], ["train", "-h"], ["train", "-x", "data"], ["predict", "a", "b"]])
def test_bad_usage_is_one_line(arguments, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    err = capsys.readouterr().err
    assert stop.value.code == 2 and err.count("\n") == 1 and "--help" in err


def test_pipes_serve_as_files_and_compiled_code_is_kept(jaxsmo, environment):
    arguments, data = [*COMMAND, "train", "-q", "/dev/stdin", "/dev/stdout"], Path("two").read_text()
    done = subprocess.run(arguments, input=data, env=environment, capture_output=True, text=True, check=True)
    jaxsmo("train two")
    assert done.stdout == Path("two.model").read_text() and list(Path("cache/jaxsmo").iterdir())


def test_standard_output_keeps_its_order_in_a_file(capfd):
    write_rows("/dev/stdout", [["first"]], None)
    os.write(1, b"second\n")
    assert capfd.readouterr().out == "first\nsecond\n"


def test_ctrl_c_is_one_line_and_leaves_the_model(jaxsmo, environment):
    Path("m").write_text("old")
    arguments = [*COMMAND, "sweep", "-w5", "1", "two", "m"]
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "label 5" in line)  # the data is read, and the search begins
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("jaxsmo: interrupted\n", 130)
    assert Path("m").read_text() == "old"


def test_progress_goes_to_a_terminal_alone(jaxsmo, monkeypatch):
    assert not jaxsmo("train two").err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "SVC on" in jaxsmo("train two").err and not jaxsmo("train -q two").err


def test_a_damaged_cache_entry_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv(compile_cache.FOLDER, str(tmp_path))
    for name in "jit_a-1-cache", "jit_b-1-cache":
        (tmp_path / name).touch()
    assert compile_cache.absorbs("Error reading persistent compilation cache entry for 'jit_a': error")
    assert not compile_cache.absorbs("another warning")
    assert [path.name for path in tmp_path.iterdir()] == ["jit_b-1-cache"]
