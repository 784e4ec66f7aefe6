"""One parser for each format. ``text.reader`` chooses among them."""
