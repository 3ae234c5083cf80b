# PyInstaller's recipe. Run packaging/build.py, which prepares what it reads.
import shutil
import sys
from importlib import metadata
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

from elbowroom.app import VERSION
from bundle import contents, elf, engine_files, macos, notices
from bundle.contents import Entry
from bundle.places import FOLDER, ICONS, PACKAGING, ROOT, WORK

PROGRAMS = {"elbowroom-gui": "window", "elbowroom": "command_line"}
# readline and gdbm are GPL. The rest is unused, and only reached through optional imports.
LEFT_OUT = """readline _gdbm _dbm curses _curses tkinter hf_xet setuptools pkg_resources pip pydoc_data
jinja2 uvicorn.workers pytest _pytest openai pydantic""".split()
# python-pptx imports Pillow, but no picture is ever opened with it. Nor are these parts of lxml used.
LEFT_OUT += """PIL._avif PIL._webp PIL._imagingcms PIL._imagingft PIL._imagingtk PIL._imagingmath PIL._imagingmorph
lxml.objectify lxml.html.diff lxml.html._difflib lxml.isoschematron lxml.sax""".split()
ON_MACOS = sys.platform == "darwin"
ENGINE = engine_files.files_in(Path(sys.argv[1]))

# PyInstaller cannot follow pyproject.toml's mapping of folders, so it gets them laid out as they are installed.
SOURCE = WORK / "source"
shutil.rmtree(SOURCE, ignore_errors=True)
for name in ("app", "widgets", "resources"):
    shutil.copytree(ROOT / name, SOURCE / "elbowroom" / name)
(SOURCE / "elbowroom" / "__init__.py").touch()


def own_modules():
    files = (file.relative_to(SOURCE).with_suffix("") for file in SOURCE.rglob("*.py"))
    return [".".join(file.parts).removesuffix(".__init__") for file in files if file.name != "__main__"]


def program(name, script):
    others = set(PROGRAMS.values()) - {script}
    return EXE(
        archive,
        [entry for entry in analysis.scripts if entry[0] not in others],
        exclude_binaries=True,
        name=name,
        console=script == "command_line",
        icon=str(ICONS / "elbowroom.ico") if sys.platform == "win32" else None,
        upx=False,
        codesign_identity=macos.identity(),
        entitlements_file=str(PACKAGING / "macos" / "entitlements.plist") if ON_MACOS else None,
    )


engine = engine_files.libraries(ENGINE)
(WORK / "modules.txt").write_text("\n".join(own_modules()), encoding="utf-8")
resources = [file for file in (ROOT / "resources").rglob("*.*") if file.suffix not in (".py", ".pyc")]
analysis = Analysis(
    [str(PACKAGING / "entry" / f"{script}.py") for script in PROGRAMS.values()],
    pathex=[str(SOURCE), str(PACKAGING)],
    binaries=[(entry.source, engine_files.FOLDER) for entry in engine if entry.kind == "BINARY"],
    datas=[
        *((str(file), str("elbowroom" / file.parent.relative_to(ROOT))) for file in resources),
        (str(WORK / "modules.txt"), "."),  # for entry/self_check.py
        *collect_data_files("chardet", includes=["models/*.bin"]),
        *collect_data_files("ziamath", includes=["fonts/*.ttf"]),
        *collect_data_files("latex2mathml", includes=["*.txt"]),
        *collect_data_files("docx", includes=["templates/*.*"]),
        *collect_data_files("pptx", includes=["templates/*.*"]),
    ],
    hiddenimports=[
        *own_modules(),
        "PySide6.QtSvg",
        "ziamath.fonts",  # It is named only in a string.
        # chardet is compiled, so its imports cannot be traced. Its code is in libraries that are named __mypyc.
        *collect_submodules("chardet"),
        *(str(file).partition(".")[0].replace("/", ".") for file in metadata.files("chardet") if "__mypyc." in file.name),
        # Its names are imported on first use. Its command line and inference clients are not ours to ship.
        *collect_submodules("huggingface_hub", lambda name: not {"cli", "inference"} & set(name.split("."))),
    ],
    excludes=LEFT_OUT,
)

files = contents.select(Entry(*row) for row in analysis.binaries + analysis.datas)
if sys.platform == "linux":
    files = contents.without_unneeded_libraries(files, lambda binary: elf.needs_of(binary).libraries)
files = contents.without_dead_links(engine_files.without_copies(files, engine))
files += [entry for entry in engine if entry.kind == "SYMLINK"] + engine_files.spare_loader(engine)
files += engine_files.programs(ENGINE)

shipped = [*files, *analysis.pure, *analysis.scripts]
notice = WORK / notices.FILE_NAME
sources = {Path(source) for _, source, kind in shipped if kind != "SYMLINK" and source not in (None, "-")}
notices.write(sources - set(ENGINE), notice)
files = [*engine_files.self_contained(files, WORK / "engine"), Entry(notice.name, str(notice), "DATA")]

archive = PYZ(analysis.pure)
folder = COLLECT(*(program(*each) for each in PROGRAMS.items()), list(map(tuple, files)), name=FOLDER.name, upx=False)
shutil.copy(notice, FOLDER)
if ON_MACOS:
    BUNDLE(
        folder,
        name="Elbowroom.app",
        icon=str(ICONS / "elbowroom.icns"),
        bundle_identifier=macos.IDENTIFIER,
        version=VERSION,
        info_plist=macos.INFO,
    )
