"""Shows the open conversation beside the figures, so that they move as the user types."""

from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.chat.view import ChatView
from elbowroom.widgets.common.controls import Card, button
from elbowroom.widgets.common.layouts import row
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.supervisor_link import SupervisorLink


class ChatPane(Card):
    def __init__(self, link: SupervisorLink) -> None:
        self.chats = ChatState.of(link)
        self.view = ChatView(self.chats, "Ask anything, and watch the speeds move as the model answers.", narrow=True)
        self.new_chat = button("New chat", self.chats.new_chat, "link")
        super().__init__(row(Label("Chat", "heading"), None, self.new_chat), (self.view, 1))
        self.question, self.send = self.view.composer.question, self.view.composer.send
        self.problem, self.worker = self.view.problem, self.chats.worker
        self.chats.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        self.new_chat.setEnabled(bool(self.chats.chat.turns))
