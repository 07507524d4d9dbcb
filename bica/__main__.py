"""`python -m bica` is the `bica` command."""

from bica.cli import main

raise SystemExit(main())
