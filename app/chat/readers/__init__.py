"""Gets the text out of PDF, Office and HTML files, in a process of its own."""
