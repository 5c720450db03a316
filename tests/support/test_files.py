import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from guardcache._support.files import require_writable, write_text


def test_text_is_utf_8_and_a_surrogate_is_escaped(tmp_path):
    write_text(tmp_path / "out", "é\n\udc80")
    assert (tmp_path / "out").read_bytes() == "é\n\\udc80".encode()


def test_a_new_file_has_the_usual_permissions_and_an_old_one_keeps_its_own(tmp_path):
    ours, usual = tmp_path / "ours", tmp_path / "usual"
    usual.write_text("")
    write_text(ours, "one")
    assert ours.stat().st_mode == usual.stat().st_mode
    ours.chmod(0o600)
    write_text(ours, "two")
    assert stat.S_IMODE(ours.stat().st_mode) == 0o600


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_text(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text() == "text"


def test_a_pipe_stays_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    require_writable(pipe)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(pipe.read_text)
        write_text(pipe, "text")
        assert reading.result() == "text"
    assert pipe.is_fifo()


def run(program, **options):
    prelude = "from guardcache._support.files import write_text\n"
    return subprocess.run([sys.executable, "-c", prelude + program], text=True, **options)


def test_standard_output_keeps_what_is_printed_around_the_text(tmp_path):
    program = "print('a'); write_text('/dev/stdout', 'b\\n'); print('c')"
    assert run(program, stdout=subprocess.PIPE).stdout == "a\nb\nc\n"
    with open(tmp_path / "log", "w") as log:
        run(program, stdout=log)
    assert (tmp_path / "log").read_text() == "a\nb\nc\n"


def test_a_write_that_fails_midway_leaves_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    result = run(limit + f"write_text({str(path)!r}, 'x' * 1000)", stderr=subprocess.PIPE)
    assert result.stderr.endswith(f"File too large: {str(path)!r}\n")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("act", [require_writable, lambda path: write_text(path, "new")])
@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("", FileNotFoundError),
        ("missing/out", FileNotFoundError),
        (".", IsADirectoryError),
        ("missing/", IsADirectoryError),
        ("locked/out", NotADirectoryError),
        ("locked", PermissionError),
        ("x" * 300, OSError),
    ],
)
def test_an_unwritable_path_is_named_as_it_was_given(tmp_path, monkeypatch, act, path, error):
    if error is PermissionError and os.geteuid() == 0:
        pytest.skip("root can write anything")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "locked").touch(0o444)
    with pytest.raises(error) as raised:
        act(path)
    assert raised.value.filename == path
    assert os.listdir() == ["locked"]


def test_asking_changes_nothing(tmp_path):
    (tmp_path / "old").write_text("old")
    require_writable(tmp_path / "old")
    require_writable(tmp_path / "new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
