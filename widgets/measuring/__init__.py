"""Shows the measuring of this computer: a note in the sidebar, and a card in Settings."""
