"""`python -m fastframe`."""

import sys

from fastframe.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
