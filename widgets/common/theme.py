"""Defines the light and the dark theme. Each kind of memory has one colour, the same everywhere."""

from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon, QPalette
from PySide6.QtWidgets import QApplication, QWidget

from elbowroom.app.common.tables import resource_path

THEMES = {"system": "Follow the system", "light": "Light", "dark": "Dark"}
# name: (light, dark)
_COLORS = {
    "window": ("#f5f6f9", "#14161c"),
    "sidebar": ("#fbfbfd", "#181b22"),
    "surface": ("#ffffff", "#1e212a"),
    "hover": ("#eef0f5", "#272b36"),
    "border": ("#e2e5ec", "#2c303c"),
    "outline": ("#c9ced9", "#434959"),
    "track": ("#e7eaf0", "#2e3340"),
    "text": ("#1b1f2a", "#e8eaf0"),
    "muted": ("#5c6475", "#a0a7b7"),
    "faint": ("#8b92a2", "#747b8c"),
    "accent": ("#4260e6", "#4f6bed"),
    "accent_hover": ("#3550cf", "#617bf5"),
    "accent_text": ("#3450d0", "#9db0ff"),
    "accent_soft": ("#eaeefe", "#252d4d"),
    "good": ("#11724a", "#6fdca9"),
    "good_soft": ("#e0f5ea", "#19362c"),
    "warning": ("#8a5700", "#f3c468"),
    "warning_soft": ("#fdf2d9", "#3a3019"),
    "bad": ("#b3261e", "#ff9c94"),
    "bad_soft": ("#fdeae8", "#422326"),
    "mark": ("#ffe79a", "#5e4c14"),
    # Memory
    "desktop": ("#7d879c", "#78829a"),
    "weights": ("#4260e6", "#6682f7"),
    "context": ("#14a58c", "#2fc4a8"),
    "scratch": ("#ec9f24", "#e9ab45"),
    "overhead": ("#a56be0", "#b586ec"),
    "guessing": ("#2f9fd0", "#55bdea"),
    "reserve": ("#bcc7e3", "#47526f"),
    "free": ("#e7eaf0", "#2e3340"),
    # Phases and devices
    "prefill": ("#d9552f", "#f58a63"),
    "decode": ("#4260e6", "#8098ff"),
    "gpu_weights": ("#4260e6", "#6682f7"),
    "ram_weights": ("#cf4b8c", "#e874ac"),
    "disk": ("#b3261e", "#ff9c94"),
}


def color(name: str) -> QColor:
    """Return a colour of the current theme, for what is painted by hand."""
    dark = QApplication.palette().color(QPalette.ColorRole.Window).lightness() < 128
    return QColor(_COLORS[name][dark])


def icon(name: str) -> QIcon:
    return QIcon(str(resource_path(f"{name}.svg")))


def apply_theme(window: QWidget, choice: str) -> None:
    """Set the theme's style sheet on the window.

    On the application, it would restyle each widget whenever that gets a new parent.
    """
    system_is_dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    dark = choice == "dark" or (choice != "light" and system_is_dark)
    colors = {name: pair[dark] for name, pair in _COLORS.items()}
    palette, role = QPalette(QColor(colors["surface"]), QColor(colors["window"])), QPalette.ColorRole
    for name, roles in {
        "text": (role.WindowText, role.Text, role.ButtonText, role.ToolTipText),
        "surface": (role.Base, role.ToolTipBase),
        "accent": (role.Highlight, role.Link),
        "faint": (role.PlaceholderText,),
    }.items():
        for each in roles:
            palette.setColor(each, QColor(colors[name]))
    QApplication.setPalette(palette)
    sheet = Template(resource_path("style.qss").read_text(encoding="utf-8"))
    window.setStyleSheet(sheet.substitute(colors, icons=resource_path("icons").as_posix()))
