"""Short ways to arrange widgets."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TypeVar

from PySide6.QtCore import QEvent, QObject, QSize, Qt
from PySide6.QtWidgets import QBoxLayout, QHBoxLayout, QLayout, QScrollArea, QSizePolicy, QVBoxLayout, QWidget

# A tuple adds a stretch factor, and None is empty space.
Item = QWidget | QLayout | tuple[QWidget | QLayout, int] | None
Box = TypeVar("Box", bound=QBoxLayout)
Margins = tuple[int, int, int, int]  # left, top, right, bottom
PAGE_MARGIN = 28


def row(*items: Item, spacing: int = 10, margins: Margins = (0, 0, 0, 0)) -> QHBoxLayout:
    return _fill(QHBoxLayout(), items, spacing, margins)


def column(*items: Item, spacing: int = 10, margins: Margins = (0, 0, 0, 0)) -> QVBoxLayout:
    return _fill(QVBoxLayout(), items, spacing, margins)


def page_column(*items: Item) -> QVBoxLayout:
    """Return a column with the margins and spacing of a whole page."""
    return column(*items, spacing=12, margins=(PAGE_MARGIN, 20, PAGE_MARGIN, 20))


def boxed(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def scrolling(layout: QLayout) -> QScrollArea:
    area = QScrollArea()
    area.setWidgetResizable(True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(boxed(layout))
    return area


class Snug(QScrollArea):
    """Is as tall as its content. Where there is less space it scrolls, from the end, and squeezes nothing."""

    def __init__(self, layout: QLayout) -> None:
        super().__init__()
        self._content = boxed(layout)
        self.setWidgetResizable(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Maximum)
        self.setWidget(self._content)
        bar = self.verticalScrollBar()
        bar.rangeChanged.connect(lambda top, bottom: bar.setValue(bottom))

    def sizeHint(self) -> QSize:
        usual = self._content.sizeHint()
        wrapped = self._content.heightForWidth(self.width())
        return QSize(
            usual.width(), max(wrapped if wrapped > 0 else usual.height(), self._content.minimumSizeHint().height())
        )

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            self.updateGeometry()
        return super().eventFilter(watched, event)


def discard(widget: QWidget) -> None:
    """Hide a widget now, and delete it once Qt has finished with it."""
    widget.hide()
    widget.deleteLater()


def refill(layout: QLayout, widgets: Iterable[QWidget]) -> None:
    """Replace a layout's widgets with these."""
    while item := layout.takeAt(0):
        if old := item.widget():
            discard(old)
    for widget in widgets:
        layout.addWidget(widget)


def tab_through(*widgets: QWidget) -> None:
    """Let Tab go from the first widget through the others. Qt puts new ones at the end of the window's order."""
    for before, after in pairwise(widgets):
        QWidget.setTabOrder(before, after)


def _fill(box: Box, items: tuple[Item, ...], spacing: int, margins: Margins) -> Box:
    box.setContentsMargins(*margins)
    box.setSpacing(spacing)
    for item in items:
        content, stretch = item if isinstance(item, tuple) else (item, 0)
        if content is None:
            box.addStretch(1)
        elif isinstance(content, QLayout):
            box.addLayout(content, stretch)
        else:
            box.addWidget(content, stretch)
    return box
