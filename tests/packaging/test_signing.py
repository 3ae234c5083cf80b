"""Signing on Windows, with a stand-in for signtool that marks each file by adding to its end."""

import subprocess
from pathlib import Path

import pytest
from bundle import windows

from elbowroom.app.common.errors import Problem

CODE = b"MZ".ljust(60, b"\0") + (64).to_bytes(4, "little") + b"PE\0\0"


class Tools:
    def __init__(self):
        self.skipped, self.commands = "", []

    def sign(self, program, *arguments):
        self.commands.append([str(each) for each in (program, *arguments)])
        for file in arguments:
            if program.name == "signtool.exe" and isinstance(file, Path) and file.name != self.skipped:
                file.write_bytes(file.read_bytes() + b"ours")

    def verify(self, command, **_):
        return subprocess.CompletedProcess(command, not Path(command[-1]).read_bytes().endswith((b"ours", b"theirs")))


@pytest.fixture
def tools(monkeypatch):
    monkeypatch.setenv("WINDOWS_CERTIFICATE_SHA1", "ab12")
    monkeypatch.setattr(windows, "_tool", lambda name, *_: Path(name))
    monkeypatch.setattr(windows, "run", (tools := Tools()).sign)
    monkeypatch.setattr(windows.subprocess, "run", tools.verify)
    return tools


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def test_all_code_is_signed_whatever_its_name_and_nothing_else_is_touched(tools, tmp_path):
    code = ["elbowroom.exe", "_internal/a/b/ggml.DLL", "_internal/_ssl.pyd", "_internal/plugin.bin"]
    code += [f"_internal/{'long' * 20}{number}.dll" for number in range(400)]
    others = {"Qt6Core.dll": CODE + b"theirs", "MZ.txt": b"MZ is Mozambique.", "empty": b""}
    write(tmp_path, dict.fromkeys(code, CODE) | others)
    windows.sign_folder(tmp_path)
    assert {(tmp_path / name).read_bytes() for name in code} == {CODE + b"ours"}
    assert {name: (tmp_path / name).read_bytes() for name in others} == others
    assert max(len(" ".join(command)) for command in tools.commands) < 32767


def test_a_file_that_is_left_unsigned_stops_the_build(tools, tmp_path):
    write(tmp_path, {"elbowroom.exe": CODE, "_internal/_ssl.pyd": CODE})
    tools.skipped = "_ssl.pyd"
    with pytest.raises(Problem, match=r"trusts: _ssl\.pyd\. "):
        windows.sign_folder(tmp_path)


def test_without_a_certificate_nothing_is_signed(tools, tmp_path, monkeypatch):
    monkeypatch.setenv("WINDOWS_CERTIFICATE_SHA1", "")
    write(tmp_path, {"elbowroom.exe": CODE})
    windows.sign_folder(tmp_path)
    windows.pack()
    assert [(command[0], "/DSigned" in command) for command in tools.commands] == [("ISCC.exe", False)]


def test_inno_setup_signs_the_installer_and_the_result_is_checked(tools, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "DIST", tmp_path)
    (installer := tmp_path / f"Elbowroom-{windows.VERSION}-windows-x64-setup.exe").write_bytes(CODE)
    with pytest.raises(Problem, match=installer.name):
        windows.pack()
    installer.write_bytes(CODE + b"ours")
    assert windows.pack() == [installer]
    (tool,) = (flag for flag in tools.commands[-1] if flag.startswith("/Selbowroom="))
    assert "/DSigned" in tools.commands[-1]
    assert tool.startswith("/Selbowroom=$qsigntool.exe$q sign /sha1 ab12 ") and tool.endswith(" $f")
