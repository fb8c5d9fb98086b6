"""What the application's commands do. `onetree.cli` declares their arguments."""
