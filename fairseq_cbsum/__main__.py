"""``python -m fairseq_cbsum`` is ``cbsum``."""

import sys

from fairseq_cbsum.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
