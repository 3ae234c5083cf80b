"""Which processes are games, and what is learned about each."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.machine import GpuProcess
from elbowroom.app.session.room import games
from elbowroom.app.session.room.claims import Claims
from elbowroom.app.session.room.games import ProcessFacts, game_title
from elbowroom.app.session.room.known_programs import KnownProgram, KnownPrograms, StartRule
from elbowroom.app.session.room.processes import Process, ProcessTable
from tests.support.commands import ROOT
from tests.support.machines import card, machine

MANIFEST = '"AppState"\n{\n\t"name"\t\t"Søren\'s \\"Quest\\""\n\t"installdir"\t\t"SQ"\n\t"UserConfig" { "name" "x" }\n}'


def title_of(path, **more):
    path = str(path).replace("\\", "/")
    return game_title(ProcessFacts(path.rpartition("/")[2].removesuffix(".exe"), path, **more))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def test_a_steam_game_has_its_real_name_by_every_sign(tmp_path):
    write(tmp_path / "steamapps/appmanifest_41.acf", MANIFEST)
    folder = (tmp_path / "steamapps/common/SQ").as_posix()
    assert {
        title_of(f"{folder}/bin/x64/sq.exe"),
        title_of("/usr/bin/java", environment={"SteamAppId": "41", "STEAM_COMPAT_INSTALL_PATH": folder}),
        title_of("/opt/steam/reaper", words=["reaper", "SteamLaunch", "AppId=41", "--", f"{folder}/sq"]),
    } == {'Søren\'s "Quest"'}


def test_other_shops_games_are_known_wherever_they_were_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path))
    write(tmp_path / "fn/.egstore/a.manifest")
    listing = {"InstallLocation": str(tmp_path / "fn"), "DisplayName": "Fortress Night"}
    write(tmp_path / "Epic/EpicGamesLauncher/Data/Manifests/a.item", json.dumps(listing))
    write(tmp_path / "w3/goggame-12.info", '\ufeff{"name": "The Watcher 3"}')
    write(tmp_path / "broken/goggame-13.info", "[")
    write(tmp_path / "Halo Ring/Content/MicrosoftGame.config")
    write(tmp_path / "Diabolo/.build.info")
    programs = ("fn/Game/Binaries/Win64/a.exe", "w3/bin/w.exe", "broken/b", "Halo Ring/Content/h.exe", "Diabolo/d.exe")
    titles = ["Fortress Night", "The Watcher 3", "broken", "Halo Ring", "Diabolo"]
    assert [title_of(tmp_path / each) for each in programs] == titles


@pytest.mark.parametrize(
    ("path", "environment", "title"),
    [
        (r"C:\Riot Games\VALORANT\live\VALORANT.exe", {}, "VALORANT"),
        (r"D:\Ubisoft\Ubisoft Game Launcher\games\Far Sigh 6\bin\fs.exe", {}, "Far Sigh 6"),
        (r"D:\SteamLibrary\steamapps\common\Operation Zen\oz.exe", {}, "Operation Zen"),
        ("/opt/g/run", {"LUTRIS_GAME_UUID": "a", "GAME_NAME": "Quack"}, "Quack"),
        ("/opt/g/hades", {"HEROIC_APP_NAME": "Min"}, "hades"),
        ("/opt/g/emulator", {"SteamAppId": "0", "SteamGameId": "14829395872983"}, "emulator"),
        (r"C:\Program Files (x86)\Steam\steam.exe", {}, None),
        ("/opt/steam/steamwebhelper", {"SteamGameId": "41"}, None),
        ("/opt/steam/bigpicture", {"SteamGameId": "769"}, None),
        ("/opt/steamapps/common/SteamLinuxRuntime_sniper/pressure-vessel/bin/pv", {}, None),
        (r"C:\Program Files (x86)\Epic Games\Launcher\Portal\Binaries\Win64\Helper.exe", {}, None),
        (r"C:\Riot Games\Riot Client\UX\Window.exe", {}, None),
        (r"C:\Program Files\Rockstar Games\Launcher\Launcher.exe", {}, None),
        (r"D:\steamapps\common\Game\UnityCrashHandler64.exe", {}, None),
        (r"C:\Program Files\Blender\blender.exe", {}, None),
    ],
)
def test_a_game_is_told_from_its_shop(path, environment, title):
    assert title_of(path, environment=environment) == title


def test_we_are_no_game_when_steam_has_started_us(monkeypatch):
    monkeypatch.setenv("SteamGameId", "555")
    assert title_of("/opt/llama-server", environment={"SteamGameId": "555"}) is None


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has a registry")
def test_what_windows_and_steam_have_in_the_registry(tmp_path, monkeypatch):
    import winreg

    root = winreg.CreateKey(winreg.HKEY_CURRENT_USER, place := rf"Software\elbowroom-test-{os.getpid()}")
    write(tmp_path / "steamapps/appmanifest_41.acf", MANIFEST)
    values = {
        r"System\GameConfigStore\Children\a": {"MatchedExeFullPath": r"C:\Fun\Mine.exe"},
        r"Software\Valve\Steam": {"RunningAppID": 41, "SteamPath": tmp_path.as_posix()},
    }
    try:
        for key, pairs in values.items():
            for name, value in pairs.items():
                kind = winreg.REG_SZ if isinstance(value, str) else winreg.REG_DWORD
                winreg.SetValueEx(winreg.CreateKey(root, key), name, 0, kind, value)
        with monkeypatch.context() as patch:
            patch.setattr(winreg, "HKEY_CURRENT_USER", root)
            patch.setattr(games, "_game_bar_programs", games._read_game_bar_programs)
            assert (title_of(r"c:\fun\Mine.exe"), title_of(r"C:\Fun\Other.exe")) == ("Mine", None)
            assert games.steams_running_game() == 'Søren\'s "Quest"'
    finally:
        subprocess.run(["reg", "delete", rf"HKCU\{place}", "/f"], check=True, capture_output=True)


def test_the_table_follows_a_real_process_from_its_start_to_its_end():
    table = ProcessTable()
    assert table.scan(0)[os.getpid()].is_old
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        assert not table.scan(1)[child.pid].is_old
        child.communicate(b"\n")
    assert child.pid not in table.scan(2, [child.pid])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows gives a game no variables that can be read")
def test_our_own_engine_is_no_game_and_answers_to_no_listed_name(tmp_path):
    engine = shutil.copy(shutil.which("cat"), tmp_path / "llama-server")
    with subprocess.Popen([engine], stdin=subprocess.PIPE, env={"SteamAppId": "1000"}) as child:
        ours = ProcessTable().scan(0)[child.pid]
    assert (ours.game, ours.is_called("llama-server")) == (None, False)


class Evening:
    """Programs come and go on an 8 GiB card, on a clock of the test's own."""

    def __init__(self, home):
        self.known, self.now, self.running = KnownPrograms(home), 0, {}
        self.claims = Claims(self.known)

    def machine(self):
        shares = tuple(GpuProcess(pid, each.name, mib * MIB) for pid, (each, mib) in self.running.items() if mib)
        computer = machine(card(8192, 8192 - sum(mib for _, mib in self.running.values())))
        return replace(computer, gpus=(replace(computer.gpus[0], uuid="a", programs=shares),))

    def run(self, seconds, **running):
        """Each keyword is a process's name, with its game and its MiB. Return who claims the card at the end."""
        self.running = {hash(name) % 99991 + 1: (Process(name, game), mib) for name, (game, mib) in running.items()}
        processes = {pid: each for pid, (each, _) in self.running.items()}
        for _ in range(seconds):
            self.now += 1
            claimants = self.claims.claimants(self.now, processes, ())
            self.claims.measure(self.now, self.machine())
            self.claims.save()
        return claimants


@pytest.fixture
def evening(home):
    return Evening(home)


@pytest.mark.parametrize("seconds", [15, 100])
def test_a_wallpaper_costs_one_reload_and_no_more(evening, seconds):
    assert evening.run(1, paper=("Wallpaper", 0)) == ["Wallpaper"]
    assert evening.run(seconds, paper=("Wallpaper", 180)) == ([] if seconds > 60 else ["Wallpaper"])
    evening.run(5)
    assert evening.run(1, paper=("Wallpaper", 0)) == []
    assert evening.known.load()["wallpaper"].description == "Needs little · took 180 MiB"


def test_a_launcher_that_needs_little_neither_hides_its_game_nor_keeps_the_card_after_it(evening):
    assert evening.run(100, launcher=("Empire", 90)) == []
    assert evening.run(1, launcher=("Empire", 90), empire=("Empire", 0)) == ["Empire"]
    assert evening.run(500, launcher=("Empire", 90), empire=("Empire", 5000)) == ["Empire"]
    assert evening.run(70, launcher=("Empire", 90)) == []
    assert evening.run(900, launcher=("Empire", 90), empire=("Empire", 200)) == ["Empire"]  # in its menu


def test_a_game_that_is_slow_to_allocate_or_ends_early_is_still_a_game(evening):
    assert evening.run(120, slow=("Slow", 0)) == ["Slow"]
    evening.run(5)
    assert evening.run(4, slow=("Slow", 100)) == ["Slow"]
    evening.run(5)
    assert evening.run(1, slow=("Slow", 0)) == ["Slow"]


@pytest.mark.parametrize(
    ("name", "mib", "remembered"),
    [("blender", 3000, True), ("discord", 200, False), ("python3.11", 3000, False), ("firefox", 3000, False)],
)
def test_only_a_program_that_took_much_under_its_own_name_gets_room_at_its_next_start(evening, name, mib, remembered):
    evening.run(1, **{name: (None, mib)})
    evening.claims.note_press(evening.now, name, evening.machine())
    assert evening.run(20, **{name: (None, mib)}) == []  # a smaller plan runs beside it
    evening.run(5)
    assert evening.run(300, **{name: (None, 0)}) == [name] * remembered
    assert evening.run(70, **{name: (None, mib)}) == []  # it has taken what it wanted


def test_the_user_overrules_either_way_at_once(evening):
    assert evening.run(2, game=("Game", 3000)) == ["Game"]
    evening.known.overrule(evening.known.load()["game"], StartRule.WHEN_FULL)
    assert evening.run(2, game=("Game", 4000)) == []
    evening.known.overrule(KnownProgram("Paper", True, light=("paper",)), StartRule.ALWAYS)
    assert evening.run(200, paper=("Paper", 10)) == ["Paper"]
    assert evening.known.load()["game"] == KnownProgram("Game", True, 4000 * MIB, ("game",), None, StartRule.WHEN_FULL)


def test_the_stored_sample_opens_whole(home):
    shutil.copy(ROOT / "tests/store/samples/programs.json", home.root)
    assert KnownPrograms(home).load() == {"game": KnownProgram("Game", True, 5, ("a",), ("b",), StartRule.ALWAYS)}
