"""`python -m recordfeed` is the `recordfeed` command."""

import sys

from recordfeed.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
