from pathlib import Path

import psutil
import pynvml
import PySide6
import pytest
import rattler
from bundle import licences, notices

from elbowroom.app.common.errors import Problem


@pytest.mark.parametrize(
    "path",
    [
        "_internal/libreadline.so.8",
        "_internal/lib-dynload/readline.cpython-311-x86_64-linux-gnu.so",
        "_internal/libgdbm_compat.so.4",
        "_internal/PySide6/Qt/lib/libQt6Charts.so.6",
        "_internal/PySide6/Qt6QuickTimeline.dll",
        "_internal/PySide6/QtGraphs.abi3.so",
        "_internal/PySide6/Qt/lib/QtQuick3D.framework/Versions/A/QtQuick3D",
        "_internal/PySide6/plugins/platforminputcontexts/qtvirtualkeyboardplugin.dll",
    ],
)
def test_gpl_code_stops_the_build(path):
    with pytest.raises(Problem, match=Path(path).name):
        licences.check_names(["_internal/PySide6/Qt6Core.dll", path])


def test_our_own_files_are_not_taken_for_gpl_code():
    allowed = ["_internal/resources/icons/history.svg", "_internal/PySide6/QtCore.abi3.so"]
    with pytest.raises(Problem, match=r"LGPL: libhistory\.so\.8\. "):
        licences.check_names([*allowed, "libhistory.so.8"])


@pytest.mark.parametrize(
    ("terms", "refused"),
    [
        ("GPL-3.0-only", True),
        ("AGPL-3.0-or-later OR GPL-2.0-only", True),
        ("GNU General Public License v3 (GPLv3)", True),
        ("(MIT OR Apache-2.0) AND GPL-2.0-only", True),
        ("LGPL-3.0-only OR GPL-2.0-only OR GPL-3.0-only", False),
        ("(Apache-2.0 OR GPL-2.0-only) AND MIT", False),
        ("GPL-3.0-or-later WITH GCC-exception-3.1", False),
        ("GNU Lesser General Public License v3 (LGPLv3)", False),
    ],
)
def test_terms_are_refused_only_if_they_leave_no_choice(terms, refused):
    assert licences.is_gpl_only(terms) is refused


def test_each_shipped_file_brings_its_owners_notice(tmp_path):
    sources = [Path(module.__file__) for module in (psutil, pynvml, PySide6, rattler, licences)]
    notices.write([*sources, Path("VCRUNTIME140.dll")], tmp_path / "notices")
    text = (tmp_path / "notices").read_text(encoding="utf-8")
    owners = ("Giampaolo Rodola", "NVIDIA Corporation", "GNU LESSER", "tokio", "Microsoft", "TechPowerUp", "PSF")
    assert [owner for owner in owners if owner not in text] == []
    assert "pytest" not in text


def test_a_library_of_unknown_licence_stops_the_build():
    with pytest.raises(Problem, match=r"libnovel\.so\.1, whose licence has not been checked"):
        notices.trace([Path("/usr/lib/libnovel.so.1")])
