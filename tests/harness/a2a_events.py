"""The results of A2A 0.3, in short."""


def parts(*contents):
    return [{"kind": "text", "text": each} if isinstance(each, str) else each for each in contents]


def said(*contents, role="agent"):
    return {"kind": "message", "role": role, "messageId": "m", "parts": parts(*contents)}


def _status(state, contents):
    return {"state": state, "message": said(*contents)} if contents else {"state": state}


def task(state, *contents, **fields):
    return {"kind": "task", "id": "t", "contextId": "c", "status": _status(state, contents), **fields}


def status(state, *contents, **fields):
    ids = {"taskId": "t", "contextId": "c"}
    return {"kind": "status-update", **ids, "status": _status(state, contents), **fields}


def artifact(*contents, id="a", **fields):
    return {"artifactId": id, "parts": parts(*contents), **fields}


def chunk(*contents, id="a", **fields):
    ids = {"taskId": "t", "contextId": "c"}
    return {"kind": "artifact-update", **ids, "artifact": artifact(*contents, id=id), **fields}
