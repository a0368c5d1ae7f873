"""Each result as a Document (`accounts`), and that in a terminal or on a page."""
