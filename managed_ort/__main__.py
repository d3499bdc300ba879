"""`python -m managed_ort`."""

from managed_ort.cli.main import main

raise SystemExit(main())
