"""`python -m raycal.tune`, the same as `raycal tune`."""

import sys

from raycal.cli.main import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
