"""Read-only tables."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QAbstractItemView, QHeaderView, QTableWidget, QTableWidgetItem

from elbowroom.app.common.text import printable

_ROW_HEIGHT = 30


class ReadOnlyTable(QTableWidget):
    """Shows a table without a grid, in which one whole row can be selected."""

    def __init__(self, name: str, columns: int, text_columns: int, stretched: int, row_height: int) -> None:
        """The first `text_columns` hold words, and the rest figures. Column `stretched` takes the spare width."""
        super().__init__(0, columns)
        self._text_columns = text_columns
        self.setAccessibleName(name)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(row_height)
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        # If Qt fitted the columns itself, it would do so again for each cell.
        header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        header.setSectionResizeMode(stretched, QHeaderView.ResizeMode.Stretch)

    def _alignment(self, column: int) -> Qt.AlignmentFlag:
        side = Qt.AlignmentFlag.AlignLeft if column < self._text_columns else Qt.AlignmentFlag.AlignRight
        return side | Qt.AlignmentFlag.AlignVCenter

    def _cell(self, text: str, column: int) -> QTableWidgetItem:
        item = QTableWidgetItem(printable(text))
        item.setTextAlignment(self._alignment(column))
        return item


class Table(ReadOnlyTable):
    """Shows a table that is as tall as its rows, up to `most_rows`."""

    def __init__(self, name: str, headings: Sequence[str], text_columns: int, most_rows: int, widest: int = 0) -> None:
        """With `widest`, only the last text column may have more pixels than that."""
        super().__init__(name, len(headings), text_columns, stretched=text_columns - 1, row_height=_ROW_HEIGHT)
        self._most_rows, self._widest = most_rows, widest
        self._rows: Sequence[Sequence[str]] | None = None
        self.horizontalHeader().setSectionsClickable(False)
        for index, heading in enumerate(headings):
            self.setHorizontalHeaderItem(index, self._cell(heading, index))

    def fill(self, rows: Sequence[Sequence[str]]) -> None:
        if rows == self._rows:
            return
        self._rows = rows
        self.setRowCount(len(rows))
        for row, cells in enumerate(rows):
            for index, text in enumerate(cells):
                if item := self.item(row, index):
                    item.setText(printable(text))
                else:
                    self.setItem(row, index, self._cell(text, index))
        self._fit()

    def showEvent(self, event: QShowEvent) -> None:
        self._fit()  # The table has its font only once it is shown.

    def _fit(self) -> None:
        for index in range(self.columnCount()):
            if index != self._text_columns - 1:
                self.resizeColumnToContents(index)
                if 0 < self._widest < self.columnWidth(index):
                    self.setColumnWidth(index, self._widest)
        self.setFixedHeight(
            self.horizontalHeader().sizeHint().height() + min(self.rowCount(), self._most_rows) * _ROW_HEIGHT + 2
        )
