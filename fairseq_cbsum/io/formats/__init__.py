"""One parser for each format. ``io.reader`` chooses among them."""
