"""`onetree collect`: an OTLP endpoint that does to live traffic what `clean` does to a file.

A request passes through these files, in this order:

1. `http_receiver` or `grpc_receiver` takes it, within the token and the limits of `receiver`.
2. `wire` parses it, unless that would take too much memory.
3. `intake` masks the spans, and puts those that are alike into one of `groups`.
4. `held` keeps the groups on disk. Only then is the request acknowledged.
5. `release` decides whether a trace's spans may leave, and cleans them by `clean`'s own plan.
6. `collector` moves them to `traces.db`, from where the library's senders deliver what `sampling` chose.

Steps 2 to 6 run on one thread. Nothing about an open trace is kept in memory.
"""
