"""Provides the one window's frame. It imports little, so that it is on screen while the rest is loaded."""

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QHideEvent, QPaintEvent, QShowEvent
from PySide6.QtWidgets import QApplication, QMainWindow, QScrollArea, QStackedWidget, QWidget

from elbowroom.widgets.common.folds import OPEN_FOLDS
from elbowroom.widgets.common.layouts import boxed, row
from elbowroom.widgets.common.text import Placeholder
from elbowroom.widgets.common.theme import apply_theme, icon
from elbowroom.widgets.sidebar import Sidebar
from elbowroom.widgets.window_state import TEXT_PERCENT, WindowState

_PREFERRED_SIZE = QSize(1280, 720)


class Window(QMainWindow):
    first_painted = Signal()
    visibility_changed = Signal(bool)
    dropped = Signal(str)
    remedy_wanted = Signal(object)  # a Remedy, from a button anywhere in the window
    closing = Signal(object)  # the event, which a listener may ignore
    closed = Signal()  # The window has closed for good, and not into the tray.

    def __init__(self, theme: str) -> None:
        super().__init__()
        self._painted = False
        self.set_theme(theme)
        self.setWindowTitle("Elbowroom")
        self.setWindowIcon(icon("icon"))
        self.setAcceptDrops(True)
        self.setMinimumSize(900, 600)
        self.resize(_PREFERRED_SIZE.boundedTo(self.screen().availableSize()))
        self.sidebar, self.pages, self.waiting = Sidebar(), QStackedWidget(), Placeholder("Starting…", wrap=True)
        self.pages.addWidget(self.waiting)
        self.setCentralWidget(boxed(row(self.sidebar, (self.pages, 1), spacing=0)))
        self.pages.setFocus()
        QApplication.styleHints().colorSchemeChanged.connect(self._follow_system)

    def restore(self, state: WindowState) -> None:
        self.setProperty(OPEN_FOLDS, list(state.open_folds))
        self.setProperty(TEXT_PERCENT, state.text_percent)
        if state.width and state.height:
            self.resize(QSize(state.width, state.height).boundedTo(self.screen().availableSize()))
        if state.maximized:
            self.setWindowState(Qt.WindowState.WindowMaximized)

    def state(self, page: str) -> WindowState:
        size = self.normalGeometry().size() if self.isMaximized() else self.size()
        folds = tuple(self.property(OPEN_FOLDS) or ())
        width, height, text_percent = max(size.width(), 0), max(size.height(), 0), self.property(TEXT_PERCENT) or 100
        return WindowState(width, height, self.isMaximized(), page, folds, text_percent=text_percent)

    def set_theme(self, theme: str) -> None:
        self._theme = theme
        apply_theme(self, theme)

    def put(self, page: QWidget) -> None:
        """Show a page. It joins the window only when it is first shown, since styling it is most of its cost."""
        if page is self.pages.currentWidget():
            return  # Returning here keeps the cursor where it is.
        if self.pages.indexOf(page) < 0:
            self.pages.addWidget(page)
        if not self.sidebar.isAncestorOf(self.focusWidget() or self):
            self.pages.setFocus()  # Otherwise Qt would focus the page's first button, and Enter would press it.
        self.pages.setCurrentWidget(page)

    def bring_up(self) -> None:
        self.setWindowState(self.windowState() & ~Qt.WindowState.WindowMinimized)
        self.show()
        self.raise_()
        self.activateWindow()

    def focusNextPrevChild(self, forward: bool) -> bool:
        """Scroll to the new focus, which Qt does only while the focus moves within one scroll area."""
        moved = super().focusNextPrevChild(forward)
        for area in self.findChildren(QScrollArea):
            if (focused := self.focusWidget()) and area.isAncestorOf(focused):
                area.ensureWidgetVisible(focused)
        return moved

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._painted:
            self._painted = True
            self.first_painted.emit()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if event.mimeData().hasUrls():
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if urls := event.mimeData().urls():
            self.dropped.emit(urls[0].toLocalFile() or urls[0].toString())

    def showEvent(self, event: QShowEvent) -> None:
        self.visibility_changed.emit(True)

    def hideEvent(self, event: QHideEvent) -> None:
        self.visibility_changed.emit(False)

    def closeEvent(self, event: QCloseEvent) -> None:
        event.accept()
        self.closing.emit(event)
        if event.isAccepted():
            self.closed.emit()

    def _follow_system(self) -> None:
        self.set_theme(self._theme)
