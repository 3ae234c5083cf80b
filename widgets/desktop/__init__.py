"""Makes the window a desktop program: one instance, the tray, closing, and crashes."""
