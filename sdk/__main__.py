"""`python -m tilewright`, for where the `tilewright` script is not on the path."""

from tilewright.cli.main import main

if __name__ == "__main__":
    main()
