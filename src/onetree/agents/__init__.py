"""The application's parts, one job to a folder. `docs/architecture.md` lists the names that are public."""
