"""Shows the list of models. Its cells live in Qt, so that scrolling does not wait for Python while plans are made."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain

from PySide6.QtCore import QEvent, Qt, QTimer, Signal
from PySide6.QtGui import QKeyEvent, QResizeEvent
from PySide6.QtWidgets import QAbstractItemView

from elbowroom.app.models.shape import ModelRole
from elbowroom.app.profiles.local_model import BY_LAST_USE, HEADINGS, LocalModel, arranged
from elbowroom.app.serving.overview import LoadedModel
from elbowroom.widgets.common.table import ReadOnlyTable
from elbowroom.widgets.common.theme import color

_SECONDS_AT_ONCE, _FEWEST_AT_ONCE = 0.01, 8
_WIDTHS = (0, 92, 104, 104, 100, 124, 76, 72, 104)  # the name takes the rest
# A narrow table does without these, in this order, while the name has less than so many pixels.
_SPARE_COLUMNS = (("From", 220), ("Last used", 220), ("Role", 160), ("Quant", 120))
_FIT, _FIRST_FIGURE = HEADINGS.index("Fit"), HEADINGS.index("Tokens/s")
_Drawn = tuple[tuple[str, ...], str]  # the cells, and the tone of the fit


class ModelTable(ReadOnlyTable):
    chosen_changed = Signal()
    start_wanted = Signal()
    delete_wanted = Signal()

    def __init__(self) -> None:
        super().__init__("Models on this computer", len(HEADINGS), _FIRST_FIGURE, stretched=0, row_height=34)
        self.shown: list[LocalModel] = []
        self._all: Sequence[LocalModel] = ()
        self._loaded: Sequence[LoadedModel] = ()
        self._has_roles = False
        self._drawn: dict[int, _Drawn] = {}
        self._undrawn: Iterator[int] = iter(())
        self._later = QTimer(self, singleShot=True, interval=1)
        self._later.timeout.connect(self._draw_some)
        self._words, self._column, self._backwards = "", BY_LAST_USE, False
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        for index, width in enumerate(_WIDTHS):
            self.setColumnWidth(index, width)
        self.horizontalHeader().sectionClicked.connect(self.sort_by)
        self.itemSelectionChanged.connect(self.chosen_changed)
        self.cellDoubleClicked.connect(self.start_wanted)
        self._label_columns()

    @property
    def chosen(self) -> LocalModel | None:
        return self.shown[self.currentRow()] if 0 <= self.currentRow() < len(self.shown) else None

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._choose_columns()

    def set(self, local_models: Sequence[LocalModel]) -> None:
        self._all = local_models
        self._has_roles = any(each.role not in (None, ModelRole.CHAT) for each in local_models)
        self._choose_columns()
        self._arrange()

    def mark(self, loaded: Sequence[LoadedModel]) -> None:
        if loaded != self._loaded:
            self._loaded = loaded
            self._draw()

    def loaded_as(self, local_model: LocalModel) -> LoadedModel | None:
        return next((each for each in self._loaded if each.path in local_model.found.paths), None)

    def filter(self, words: str) -> None:
        self._words = words
        self._arrange()

    def sort_by(self, column: int) -> None:
        self._column, self._backwards = column, column == self._column and not self._backwards
        self._label_columns()
        self._arrange()
        self.scrollToTop()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.start_wanted.emit()
        elif event.key() == Qt.Key.Key_Delete:
            self.delete_wanted.emit()
        else:
            super().keyPressEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() is QEvent.Type.PaletteChange and self.rowCount():
            self._drawn.clear()
            self._draw()

    def _choose_columns(self) -> None:
        """Show roles and abilities only where a model has one, and leave the name its space."""
        hidden = set() if self._has_roles else {HEADINGS.index("Role")}
        hidden |= set() if any(each.abilities for each in self._all) else {HEADINGS.index("Abilities")}
        for heading, least in _SPARE_COLUMNS:
            if self.width() - sum(width for index, width in enumerate(_WIDTHS) if index not in hidden) < least:
                hidden.add(HEADINGS.index(heading))
        for index in range(len(HEADINGS)):
            self.setColumnHidden(index, index in hidden)

    def _arrange(self) -> None:
        before = self.chosen
        self.shown = arranged(self._all, self._words, self._column, self._backwards)
        self.blockSignals(True)
        self._draw()
        same = (index for index, each in enumerate(self.shown) if before and each.found.path == before.found.path)
        if (row := next(same, 0)) != self.currentRow() or not self.selectionModel().hasSelection():
            self.setAutoScroll(False)  # the list must not jump while it is being read
            self.selectRow(row)
            self.setAutoScroll(True)
        self.blockSignals(False)
        self.chosen_changed.emit()

    def _draw(self) -> None:
        self.setRowCount(len(self.shown))
        self._drawn = {row: drawn for row, drawn in self._drawn.items() if row < len(self.shown)}
        top = max(self.rowAt(0), 0)
        self._undrawn = chain(range(top, len(self.shown)), range(top))
        self._draw_some()

    def _draw_some(self) -> None:
        """Fill a few rows, beginning with the first in sight, and then let the window have its turn."""
        deadline = time.monotonic() + _SECONDS_AT_ONCE
        for count, row in enumerate(self._undrawn, 1):
            self._draw_row(row)
            if count >= _FEWEST_AT_ONCE and time.monotonic() > deadline:
                self._later.start()
                return

    def _draw_row(self, row: int) -> None:
        cells, tone = self.shown[row].cells(), self.shown[row].fit[1]
        if loaded := self.loaded_as(self.shown[row]):
            cells, tone = (*cells[:_FIT], loaded.mark, *cells[_FIT + 1 :]), "accent_text"
        if self._drawn.get(row) != (drawn := (cells, tone)):
            self._drawn[row] = drawn
            # The cells are set through the model, since Qt would wait for the interpreter at each item that Python had
            # made.
            model, ink = self.model(), color(tone if tone in ("good", "warning", "bad", "accent_text") else "muted")
            for index, text in enumerate(cells):
                model.setData(cell := model.index(row, index), text)
                model.setData(cell, self._alignment(index), Qt.ItemDataRole.TextAlignmentRole)
            model.setData(model.index(row, _FIT), ink, Qt.ItemDataRole.ForegroundRole)

    def _label_columns(self) -> None:
        for index, heading in enumerate(HEADINGS):
            falling = (index >= _FIRST_FIGURE) != self._backwards
            text = f"{heading} {'↓' if falling else '↑'}" if index == self._column else heading
            self.setHorizontalHeaderItem(index, self._cell(text, index))
