"""The application's parts, one job to a folder. `docs/api.md` lists the names that are public."""
