"""uvicorn prefers httptools wherever it can be imported. This one has no parser, so choosing it fails."""
