"""Offers the recommended model for each role other than chat."""

from collections.abc import Collection, Iterable
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QGridLayout

from elbowroom.app.common.units import size_text
from elbowroom.app.models.catalog import HelperListing, helper_listings
from elbowroom.app.models.downloads.queue import QueuedDownload
from elbowroom.app.profiles.local_model import LocalModel, repository_of
from elbowroom.widgets.common.controls import Card, button
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Badge, Label, Line, explain

_WIDE_ENOUGH = 860
_ROW_HEIGHT = 26  # so that a row does not jump as a badge takes its button's place


class HelperOffers(Fold):
    download_wanted = Signal(object)  # a QueuedDownload

    def __init__(self) -> None:
        grid = QGridLayout()
        grid.setHorizontalSpacing(18)
        grid.setVerticalSpacing(4)
        grid.setColumnStretch(2, 1)
        super().__init__("Get a model for embedding, reranking or autocomplete", column(Card(grid)))
        self._purposes = [Line(listing.about, "muted") for listing in helper_listings()]
        self._here: Collection[str] = ()
        self._queued: Collection[str] = ()
        self.buttons, self.badges = {}, {}
        for line, listing in enumerate(helper_listings()):
            get = button("Download", partial(self._download, listing), "link", name=f"Download {listing.name}")
            explain(get, f"{listing.about} From {listing.repo} on Hugging Face.")
            self.buttons[listing.role], self.badges[listing.role] = get, (badge := Badge())
            grid.addWidget(Label(listing.role.capitalize(), "strong"), line, 0)
            grid.addWidget(Label(listing.name), line, 1)
            grid.addWidget(self._purposes[line], line, 2)
            grid.addWidget(Label(size_text(listing.size), "muted"), line, 3, Qt.AlignmentFlag.AlignRight)
            grid.addLayout(row(None, get, badge, spacing=0), line, 4)
            grid.setRowMinimumHeight(line, _ROW_HEIGHT)
        self._show_offers()

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Leave the sentences out where only their first words would show."""
        for each in self._purposes:
            each.setVisible(self.width() >= _WIDE_ENOUGH)

    def set_local(self, local_models: Iterable[LocalModel]) -> None:
        self._here = {(repository_of(each.found.path) or "").casefold() for each in local_models if not each.problem}
        self._show_offers()

    def set_queued(self, repositories: Collection[str]) -> None:
        self._queued = repositories
        self._show_offers()

    def _download(self, listing: HelperListing) -> None:
        self.download_wanted.emit(QueuedDownload(listing.name, listing.repo, listing.quant))

    def _show_offers(self) -> None:
        for listing in helper_listings():
            is_here, is_queued = (listing.repo.casefold() in each for each in (self._here, self._queued))
            self.buttons[listing.role].setVisible(not is_here and not is_queued)
            self.badges[listing.role].set(*(("Downloaded", "good") if is_here else ("In the queue", "neutral")))
            self.badges[listing.role].setVisible(is_here or is_queued)
