"""`onetree collect`: an OTLP endpoint that does to live traffic what `clean` does to a file.

`server` starts it, and `collector` leads a span through these files, on one thread. When a request comes:

1. `http_receiver` or `grpc_receiver` takes it, within the token and the limits of `receiver`.
2. `wire` parses it, unless that would take too much memory.
3. `intake` puts the spans that are alike into `groups`, and masks them.
4. `held` keeps the groups on disk. Only then is the request acknowledged.

When a trace has had no span for a while:

5. `held_trace` decides whether its spans may leave, or wait on for their ancestors.
6. `release` cleans them by `clean`'s own plan.
7. They go to `traces.db`, from where the library's senders deliver those that `sampling` chose.

Nothing about an open trace is kept in memory.
"""
