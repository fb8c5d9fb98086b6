"""`onetree collect`: an OTLP endpoint that does to live traffic what `clean` does to a file.

A request passes through these files, in this order:

1. `receiver` takes it over HTTP, and `wire` splits it into spans without decoding them.
2. `intake` masks the spans, and packs them into `parcels`.
3. `held` keeps the parcels on disk. Only then is the request acknowledged.
4. `release` decides which spans of a trace may leave, and cleans those by `clean`'s own plan.
5. `collector` moves them to `traces.db`, from where the library's senders deliver them.

Steps 2 to 5 run on one thread, so they need no locks. Nothing about an open trace is kept in memory.
"""
