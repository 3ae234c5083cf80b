"""Tells from a process alone whether it belongs to a game, and what that game is called.

A game allocates gigabytes at once, so its process is the only sign that comes early enough. To know another shop, add
its folder to `_LIBRARIES`, its file to `_MARKERS`, or its variable to `_title_in_environment`.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from elbowroom.app.common.text import one_line
from elbowroom.app.hardware.readers.base import Paced, file_text

# A shop's window, helpers and crash reporters run for hours, often with a game's variables or from its folder.
_SHOPS_OWN = re.compile(
    r"steam(\.sh|webhelper|service|errorreporter\d*|_osx|-runtime-.*)?|gameoverlayui\d*|fossilize.*|ipcserver"
    r"|epic(gameslauncher|webhelper|onlineservice.*)|eosoverlay.*|galaxy(client.*|communication|updater)|gog galaxy.*"
    r"|ea(desktop|backgroundservice|localhostsvc|cefsubprocess|connect_.*)|origin(webhelperservice)?"
    r"|upc|uplay.*|ubisoft(connect|gamelauncher\d*)|battle\.net.*|agent|blizzarderror|riot ?client.*|vgtray|vgc"
    r"|leagueclient.*|xbox(pcapp.*|pctray|app)|gamebar.*|gamingservices.*|rockstar(service|errorhandler)|socialclub.*"
    r"|amazon games.*|itch|butler|lutris|heroic|legendary|gogdl|nile|playnite.*|discord|wineserver"
    r"|.*crash_?(handler|pad).*"
)
_NOT_A_GAMES_FOLDER = re.compile(
    r"proton( .*|-.*)?|steamlinuxruntime.*|steamworks shared|steam controller configs|launcher|epic online services"
    r"|directxredist|riot client|social club|gamesave|battle\.net|metadata"
)
# Each folder directly inside one of these is a game.
_LIBRARIES = re.compile(
    r"/(?:epic games|gog games|gog galaxy/games|xboxgames|ea games|origin games|ubisoft game launcher/games|riot games"
    r"|rockstar games|amazon games/library|itch/apps|games/heroic)/([^/]+)/",
    re.IGNORECASE,
)
_STEAM_LIBRARY = re.compile(r"(.*/steamapps)/common/([^/]+)", re.IGNORECASE)
# Epic, Xbox, EA, Ubisoft, Battle.net and itch.io leave these in a game's folder, wherever the user has put that.
_MARKERS = (".egstore", "MicrosoftGame.config", "__Installer", "uplay_install.state", ".build.info", ".itch")
_SYSTEM_FOLDER = re.compile(r"/(usr(?!/(local/)?games)|s?bin|lib\w*|system|nix/store)/|[a-z]:/windows/", re.IGNORECASE)
_STEAMS_OWN_IDS = ("", "0", "7", "769")  # no game, the client and Big Picture
_STEAM_HOMES = (
    ".steam/steam",
    ".local/share/Steam",
    ".var/app/com.valvesoftware.Steam/.local/share/Steam",
    "Library/Application Support/Steam",
)
_DEEPEST_PROGRAM = 6  # A game's program may be this many folders below the game's own.


@dataclass(frozen=True)
class ProcessFacts:
    name: str  # This is without its folder or .exe.
    path: str = ""  # This is its program's path, with forward slashes.
    words: Sequence[str] = ()  # its command line
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_shops_own(self) -> bool:
        folder = _STEAM_LIBRARY.match(self.path) or _LIBRARIES.search(self.path)
        is_tool = folder and _NOT_A_GAMES_FOLDER.fullmatch(folder[folder.lastindex or 0].casefold())
        return bool(is_tool or _SHOPS_OWN.fullmatch(self.name.casefold()))

    @property
    def is_systems_own(self) -> bool:
        return not self.path or _SYSTEM_FOLDER.match(self.path) is not None


def game_title(process: ProcessFacts) -> str | None:
    if process.is_shops_own:
        return None
    title = _title_by_path(process.path) if not process.is_systems_own else None
    title = title or _title_in_environment(process) or (process.name if _is_in_game_bar(process.path) else None)
    return one_line(title, 100) if title else None


def steams_running_game() -> str | None:
    """Return the game that Steam on Windows is starting.

    Steam notes it in the registry before the game has a process.
    """
    app = str(_registry_value(r"Software\Valve\Steam", "RunningAppID") or "")
    if app in _STEAMS_OWN_IDS:
        return None
    return one_line(_steam_title(app, ()) or f"Steam game {app}", 100)


def _title_in_environment(process: ProcessFacts) -> str | None:
    variables = process.environment
    named = (word.removeprefix("AppId=") for word in process.words if word.startswith("AppId="))
    ids = [variables.get(name, "") for name in ("SteamAppId", "SteamGameId")]
    ids += named if "SteamLaunch" in process.words else ()
    ours = (os.environ.get("SteamAppId"), os.environ.get("SteamGameId"))  # noqa: SIM112 - Steam may have started us
    if app := next((each for each in ids if each.isdigit() and each not in (*_STEAMS_OWN_IDS, *ours)), None):
        places = (variables.get("STEAM_COMPAT_INSTALL_PATH", ""), variables.get("PWD", ""), *process.words)
        libraries = tuple(found[1] for place in places if (found := _STEAM_LIBRARY.match(place)))
        return _steam_title(app, libraries) or _started_by(process)
    if variables.get("LUTRIS_GAME_UUID"):
        return variables.get("GAME_NAME") or _started_by(process)
    if variables.get("HEROIC_APP_NAME"):
        return variables.get("HEROIC_GAME_TITLE") or _started_by(process)
    return None


def _started_by(process: ProcessFacts) -> str:
    """Name a game that its shop does not. Steam's launcher has the game's program after its last `--`."""
    words = list(process.words)
    if "SteamLaunch" in words and "--" in words[:-1]:
        return Path(words[len(words) - words[-2::-1].index("--") - 1]).stem
    return process.name


def _title_by_path(path: str) -> str | None:
    if steam := _STEAM_LIBRARY.match(path):
        manifests = map(_read_keys, Path(steam[1]).glob("appmanifest_*.acf"))
        names = (each.get("name") for each in manifests if each.get("installdir", "").lower() == steam[2].lower())
        return next(names, None) or steam[2]
    folders = (each for each in Path(path).parents[:_DEEPEST_PROGRAM] if each.name and each != Path.home())
    if marked := next(filter(None, map(_title_in_folder, folders)), None):
        return marked
    return library[1] if (library := _LIBRARIES.search(path)) else None


@lru_cache(maxsize=1024)
def _title_in_folder(folder: Path) -> str | None:
    with suppress(OSError):
        if gog := next(iter(sorted(folder.glob("goggame-*.info"))), None):
            return _text_in_json(gog, "name") or folder.name
        if any(os.path.lexists(folder / marker) for marker in _MARKERS):
            return _epic_title(folder) or (folder.parent.name if folder.name == "Content" else folder.name)
    return None


def _epic_title(folder: Path) -> str | None:
    manifests = Path(os.environ.get("PROGRAMDATA", "/"), "Epic/EpicGamesLauncher/Data/Manifests").glob("*.item")
    here = (each for each in manifests if Path(_text_in_json(each, "InstallLocation") or "") == folder)
    return next((_text_in_json(each, "DisplayName") for each in here), None)


def _text_in_json(file: Path, key: str) -> str | None:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        return value if isinstance(value := json.loads(file.read_bytes()).get(key), str) else None
    return None


@lru_cache(maxsize=64)
def _steam_title(app: str, libraries: tuple[str, ...]) -> str | None:
    folders = (*map(Path, libraries), *_steam_libraries())
    return next(filter(None, (_read_keys(each / f"appmanifest_{app}.acf").get("name") for each in folders)), None)


def _steam_libraries() -> Iterator[Path]:
    installed = _registry_value(r"Software\Valve\Steam", "SteamPath")
    for home in [Path(str(installed))] if installed else (Path.home() / each for each in _STEAM_HOMES):
        yield home / "steamapps"
        others = (path for key, path in _pairs(home / "steamapps/libraryfolders.vdf") if key == "path")
        yield from (Path(path, "steamapps") for path in others)


def _read_keys(manifest: Path) -> dict[str, str]:
    """Read a Steam manifest. The first of each key counts, since sections further down have a `name` of their own."""
    return dict(reversed(_pairs(manifest)))


def _pairs(file: Path) -> list[tuple[str, str]]:
    """Read the keys and values of one of Steam's text files, without their nesting."""
    pairs = re.findall(r'"(\w+)"[ \t]+"((?:[^"\\\n]|\\.)*)"', file_text(file))
    return [(key.lower(), re.sub(r"\\(.)", r"\1", value)) for key, value in pairs]


def _is_in_game_bar(path: str) -> bool:
    return path.casefold() in _game_bar_programs()


def _read_game_bar_programs() -> set[str]:
    """Return the programs that Windows has taken for games, whichever shop they came from."""
    paths: set[object] = set()
    if sys.platform == "win32":
        import winreg

        store = r"System\GameConfigStore\Children"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_CURRENT_USER, store) as children:
            for index in range(winreg.QueryInfoKey(children)[0]):
                paths.add(_registry_value(rf"{store}\{winreg.EnumKey(children, index)}", "MatchedExeFullPath"))
    return {path.replace("\\", "/").casefold() for path in paths if path and isinstance(path, str)}


_game_bar_programs = Paced(_read_game_bar_programs, 30)


def _registry_value(key: str, name: str) -> object:
    if sys.platform == "win32":
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_CURRENT_USER, key) as opened:
            return winreg.QueryValueEx(opened, name)[0]
    return None
