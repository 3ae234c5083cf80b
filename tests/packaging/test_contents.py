import shutil
import sys
from pathlib import Path

import pytest
from bundle import contents, engine_files
from bundle.contents import Entry

from elbowroom.app.common.errors import Problem


def binaries(*names):
    return [Entry(name, name, "BINARY") for name in names]


def names(entries):
    return [entry.name for entry in entries]


def test_only_the_parts_of_qt_that_are_used_are_kept():
    kept = [
        "PySide6/Qt/lib/libQt6Widgets.so.6",
        "PySide6/Qt/plugins/platforms/libqxcb.so",
        r"PySide6\plugins\platforms\qwindows.dll",
        "PySide6/Qt/lib/QtSvg.framework/Versions/A/QtSvg",
        "PySide6/QtNetwork.pyd",
        "resources/icon.svg",
    ]
    dropped = [
        "PySide6/Qt/plugins/platforminputcontexts/libqtvirtualkeyboardplugin.so",
        r"PySide6\plugins\imageformats\qpdf.dll",
        r"PySide6\Qt6Quick.dll",
        "PySide6/Qt/lib/QtQml.framework/Resources/Info.plist",
        "PySide6/Qt/translations/qt_de.qm",
        "vulkan-1.dll",
        "icuuc.dll",
    ]
    assert names(contents.select(binaries(*kept, *dropped))) == kept


@pytest.mark.parametrize("name", ["libssl-3-x64.dll", "libcrypto-3-x64.dll"])
def test_openssl_is_shipped_only_if_it_is_pythons_own(tmp_path, name):
    condas = Entry(name, str(Path(sys.base_prefix, "Library", "bin", name)), "BINARY")
    assert contents.select([condas, Entry(name, str(tmp_path / "Git" / name), "BINARY")]) == [condas]


def test_system_libraries_are_kept_only_where_a_desktop_may_lack_them():
    needs = {
        "libqxcb.so": ["libxcb-cursor.so.0", "libstdc++.so.6", "libfontconfig.so.1"],
        "libxcb-cursor.so.0": ["libxcb-image.so.0"],
        "libfontconfig.so.1": ["libpng16.so.16"],
        "libqgtk3.so": ["libgtk-3.so.0"],
    }
    kept = ["qt/libqxcb.so", "qt/libqgtk3.so", "libpython3.11.so.1.0", "libxcb-cursor.so.0", "libxcb-image.so.0"]
    found = binaries(*kept, "libstdc++.so.6", "libfontconfig.so.1", "libpng16.so.16", "libgtk-3.so.0")
    assert names(contents.without_unneeded_libraries(found, lambda path: needs.get(path.name, []))) == kept


def test_a_link_goes_with_its_library():
    entries = [*binaries("qt/a.so"), Entry("a.so", "qt/a.so", "SYMLINK"), Entry("b.so", "qt/b.so", "SYMLINK")]
    assert names(contents.without_dead_links(entries)) == ["qt/a.so", "a.so"]


@pytest.mark.parametrize(
    ("copies", "kept", "link"),
    [
        (["libllama.so.1.0.0", "libllama.so", "libllama.so.1"], "libllama.so.1", "libllama.so"),
        (["libllama.dylib", "libllama.1.0.0.dylib", "libllama.1.dylib"], "libllama.1.dylib", "libllama.dylib"),
        (["llama.dll", "llama.lib"], "llama.dll", None),
    ],
)
def test_each_engine_library_is_shipped_once(tmp_path, copies, kept, link):
    tools = ["libllama-common.so", "llama-server-impl.dll", "llama-server", "llama.h"]
    found = engine_files.libraries(tmp_path / name for name in copies + tools)
    links = [Entry(f"llama_cpp/lib/{link}", kept, "SYMLINK")] if link else []
    assert found == [Entry(f"llama_cpp/lib/{kept}", str(tmp_path / kept), "BINARY"), *links]


def test_the_programs_are_shipped_beside_the_libraries_that_they_share(tmp_path):
    others = ["libllama-common.so.0", "libllama-server-impl.so", "libllama.so.1", "llama-cli", "libllama-cli-impl.so"]
    found = engine_files.programs([tmp_path / name for name in (*engine_files.PROGRAMS, *others)])
    assert names(found) == [f"llama_cpp/lib/{name}" for name in (*engine_files.PROGRAMS, *others[:2])]
    with pytest.raises(Problem, match="lacks llama-server"):
        engine_files.programs([tmp_path / name for name in engine_files.PROGRAMS[1:]])


def test_the_top_folder_gets_no_second_copy_of_the_engine():
    engine = binaries("llama_cpp/lib/libggml-vulkan.so.1")
    found = [*engine, *binaries("libggml-vulkan.so.1", "libgomp.so.1")]
    assert names(engine_files.without_copies(found, engine)) == [*names(engine), "libgomp.so.1"]


def test_on_windows_the_visual_cpp_runtime_goes_beside_the_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(engine_files.sys, "platform", "win32")
    entries = binaries("llama_cpp/lib/llama-server.exe", "VCRUNTIME140.dll", "PySide6/MSVCP140.dll", "python311.dll")
    added = names(engine_files.self_contained(entries, tmp_path)[len(entries) :])
    assert added == ["llama_cpp/lib/vcruntime140.dll", "llama_cpp/lib/msvcp140.dll"]


@pytest.mark.parametrize("as_wheel", [False, True])
def test_the_engine_comes_from_a_folder_or_a_wheel(tmp_path, as_wheel):
    (programs := tmp_path / "engine" / "bin").mkdir(parents=True)
    for name in ("llama-server.exe", "llama-quantize.exe", "llama-cli.exe", "llama.py"):
        (programs / name).touch()
    given = Path(shutil.make_archive(tmp_path / "wheel", "zip", programs.parent)) if as_wheel else programs
    files = engine_files.files_in(engine_files.gather(given, tmp_path / "work"))
    shipped = engine_files.libraries(files) + engine_files.programs(files)
    assert names(shipped) == ["llama_cpp/lib/llama-quantize.exe", "llama_cpp/lib/llama-server.exe"]


def test_what_holds_no_engine_is_refused(tmp_path):
    (server := tmp_path / "llama-server.exe").touch()
    with pytest.raises(Problem, match="lacks llama-quantize"):
        engine_files.gather(tmp_path, tmp_path / "work")
    with pytest.raises(Problem, match="neither a folder nor a wheel"):
        engine_files.gather(server, tmp_path / "work")


def test_only_a_vulkan_engine_needs_a_spare_loader(tmp_path, monkeypatch):
    monkeypatch.setattr(engine_files.sys, "platform", "win32")
    monkeypatch.setenv("VULKAN_SDK", str(tmp_path / "1.4"))
    assert engine_files.spare_loader(binaries("ggml-cpu.dll")) == []
    with pytest.raises(Problem, match="no Vulkan loader"):
        engine_files.spare_loader(binaries("ggml-vulkan.dll"))
    for architecture in ("x86", "x64"):
        (loader := tmp_path / "runtime" / architecture / "vulkan-1.dll").parent.mkdir(parents=True)
        loader.touch()
    assert engine_files.spare_loader(binaries("ggml-vulkan.dll")) == [
        Entry("vulkan/vulkan-1.dll", str(loader), "BINARY")
    ]
