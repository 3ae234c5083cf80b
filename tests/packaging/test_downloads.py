import os
import shutil
import subprocess
import sys

import pytest
from bundle import elf, icons, linux, macos, places, tiny_model
from PySide6.QtGui import QImageReader

from elbowroom.app.common.errors import Problem
from tests.support.commands import elbowroom

LISTING = """\
Dynamic Section:
  NEEDED               libggml.so.1
  NEEDED               libstdc++.so.6
  NEEDED               libc.so.6
  NEEDED               libX11-xcb.so.1
  SONAME               libllama.so.1

Version definitions:
2 0x00 0x06969189 GLIBC_2.99

Version References:
  required from libc.so.6:
    0x069691b4 0x00 12 GLIBC_2.34
    0x0d696914 0x00 09 GLIBC_2.4
  required from libstdc++.so.6:
    0x0297f880 0x00 14 GLIBCXX_3.4.30
    0x08922974 0x00 02 GLIBCXX_3.4
"""


def test_depends_come_from_what_the_binaries_need():
    found = linux.depends([elf.parse_needs(LISTING)], {"libggml.so.1"})
    assert found == "ca-certificates, libc6 (>= 2.34), libstdc++6 (>= 12), libx11-xcb1"


def test_a_library_that_nothing_provides_stops_the_build():
    with pytest.raises(Problem, match=r"needs libggml\.so\.1"):
        linux.depends([elf.parse_needs(LISTING)], set())


def test_a_download_over_the_limit_stops_the_build(tmp_path):
    (download := tmp_path / "big.deb").touch()
    os.truncate(download, 130_000_000)
    linux.check_size(download)
    os.truncate(download, 130_000_001)
    with pytest.raises(Problem, match="the limit is 130 MB"):
        linux.check_size(download)


@pytest.mark.parametrize(("name", "count"), [("elbowroom.ico", 6), ("elbowroom.icns", 6)])
def test_icons_can_be_read_back(qapp, tmp_path, monkeypatch, name, count):
    monkeypatch.setattr(icons, "ICONS", tmp_path)
    icons.draw_all()
    reader = QImageReader(str(tmp_path / name))
    assert reader.imageCount() == count
    image = reader.read()
    assert image.pixelColor(image.rect().center()).alpha() == 255


def test_the_smoke_tests_own_model_answers(tmp_path, engine):
    model = tiny_model.write(tmp_path / "tiny.gguf")
    done = elbowroom("run", model, "--engine", engine.server, "--prompt", "Which city?")
    assert done.stdout.strip() == "Paris", done.stderr


def test_a_failed_tool_does_not_give_away_its_arguments():
    with pytest.raises(Problem, match="status 3") as failure:
        places.run(sys.executable, "-c", "exit(3)", "secret")
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize(("given", "signed", "stapled"), [(0, False, 0), (1, True, 0), (3, True, 0), (4, True, 2)])
def test_macos_signs_and_notarizes_as_far_as_its_credentials_go(tmp_path, monkeypatch, given, signed, stapled):
    for index, name in enumerate(("MACOS_SIGNING_IDENTITY", "APPLE_ID", "APPLE_TEAM_ID", "APPLE_APP_PASSWORD")):
        monkeypatch.setenv(name, "given" if index < given else "")
    monkeypatch.setattr(macos.Path, "symlink_to", lambda *_: None)  # Windows lets only developers make links
    commands = []
    monkeypatch.setattr(macos, "WORK", tmp_path)
    monkeypatch.setattr(macos, "run", lambda *command: commands.append(command[:2]))
    macos.pack()
    assert (("codesign", "--sign") in commands, commands.count(("xcrun", "stapler"))) == (signed, stapled)


@pytest.mark.skipif(sys.platform != "linux", reason="the tarball is Linux's")
def test_the_tarball_joins_the_menu_and_leaves_it(tmp_path):
    folder, data = tmp_path / "100% $mine", tmp_path / "data"
    (folder / "share/applications").mkdir(parents=True)
    shutil.copy(places.PACKAGING / "linux/elbowroom.desktop", folder / "share/applications")
    script = shutil.copy(places.PACKAGING / "linux/add-to-menu", folder)
    entry, environment = data / "applications/elbowroom.desktop", os.environ | {"XDG_DATA_HOME": str(data)}
    subprocess.run([script], env=environment, check=True)
    commands = [line for line in entry.read_text().splitlines() if line.startswith("Exec=")]
    assert commands == [rf'Exec="{tmp_path}/100%% \\$mine/elbowroom-gui" %f']
    subprocess.run([script, "--remove"], env=environment, check=True)
    assert not entry.exists()
