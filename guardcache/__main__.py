import sys

from guardcache.profiling.cli import main

if __name__ == "__main__":
    sys.exit(main())
