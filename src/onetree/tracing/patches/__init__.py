"""Every reach into another library's private parts: one file for each library, each behind a `Patch`.

`tests/fast/app/test_workarounds.py` shows each library's stock behaviour, and so when a patch can go.
"""
