"""``python -m bayesmix``."""

from bayesmix.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
