import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.hardware.measurements import measurements
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.profiles.last_loads import LastLoad, LastLoads
from elbowroom.app.store.document import Document
from elbowroom.app.store.files import require_space
from elbowroom.app.store.settings import SettingsStore, UserSettings

SETTINGS_FORMAT_1 = """{"format": 1, "theme": "dark", "purpose": "coding", "preference": "smarter",
 "engine": "/opt/llama-server", "release_url": "https://mirror.example/releases", "model_folders": ["a/b"]}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens_whole(home, encoding):
    (home.root / "settings.json").write_text(SETTINGS_FORMAT_1, encoding)
    expected = UserSettings(
        "dark", "coding", "smarter", "/opt/llama-server", "https://mirror.example/releases", ("a/b",)
    )
    assert SettingsStore(home).load() == expected


def test_a_wrong_value_costs_only_itself_and_unknown_keys_stay(home):
    path = home.root / "settings.json"
    path.write_text('{"theme": 3, "purpose": "coding", "later": true}')
    SettingsStore(home).save(engine="x")
    assert SettingsStore(home).load() == UserSettings(purpose="coding", engine="x")
    assert json.loads(path.read_text()) == {"theme": 3, "purpose": "coding", "later": True, "engine": "x", "format": 1}


def test_a_damaged_file_is_set_aside(home):
    (home.root / "settings.json").write_text('{"theme": "da')
    SettingsStore(home).save(theme="light")
    assert SettingsStore(home).load().theme == "light"
    assert [path.read_text() for path in home.root.glob("settings.json.damaged-*")] == ['{"theme": "da']


def test_a_newer_format_is_never_overwritten(home):
    path = home.root / "settings.json"
    path.write_text('{"format": 2, "theme": "dark"}')
    with pytest.raises(Problem, match="newer Elbowroom"):
        SettingsStore(home).save(theme="light")
    assert path.read_text() == '{"format": 2, "theme": "dark"}'


def test_writers_do_not_undo_each_other(tmp_path):
    def add(_):
        Document(tmp_path / "count.json").update(lambda content: {"count": content.get("count", 0) + 1})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(20)))
    assert Document(tmp_path / "count.json").read()["count"] == 20


def test_measurements_that_make_no_sense_are_ignored(home):
    (home.root / "measurements.json").write_text('{"format": 1, "ram_bandwidth": {"a": 2e10, "b": -1, "c": "x"}}')
    assert measurements(home, "ram_bandwidth").load() == {"a": 2e10}


def test_too_little_space_says_how_much_to_free(tmp_path):
    with pytest.raises(Problem, match=r"too full.*Free .* GiB there"):
        require_space(tmp_path, 1 << 60, "the download")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"theme": "dark",\r\n}', "line "),
        ('{"format": "1", "theme": "dark"}', '"format" is not a whole number'),
        ('["dark"]', "not a JSON object"),
        ('{"format": 2, "theme": "dark"}', "newer Elbowroom"),
    ],
)
def test_settings_that_are_not_used_say_why(home, text, said):
    settings = SettingsStore(home)
    assert settings.fault() is None
    (home.root / "settings.json").write_text(text, "utf-16")
    assert settings.load() == UserSettings()
    assert said in settings.fault().what


def test_a_start_that_kept_no_profile_opens_from_its_sample(home):
    shutil.copy(Path(__file__).parent / "samples" / "uses.json", home.root)
    assert LastLoads(home).load() == {"model.gguf": LastLoad(Path("model.gguf"), 1600000000.0, Goal(), None)}
