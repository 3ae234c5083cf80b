"""Records how fast each request was, and in what conditions, but never what it said."""
