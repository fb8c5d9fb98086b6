"""A hop is one A2A call. It has two spans, the caller's and the server's, which say what was on the wire."""
