"""A trace as people see it: in the terminal, as a page, and as a sequence diagram."""
