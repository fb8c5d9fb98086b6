"""What an outside MCP command gets of our environment: what it needs to install itself and to go online."""

import os
from fnmatch import fnmatchcase

# The MCP SDK adds HOME, PATH and a few more. These names are matched in any case.
_PROXY = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY NODE_USE_ENV_PROXY"
_CERTIFICATES = """SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE AWS_CA_BUNDLE GIT_SSL_CAINFO
    NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA UV_NATIVE_TLS UV_SYSTEM_CERTS"""
# Not all of UV_*: one of them holds a token for publishing, and another would load our `.env`.
_PACKAGE_INDEXES = """PIP_* NPM_CONFIG_* UV_INDEX* UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL UV_FIND_LINKS
    UV_INSECURE_HOST UV_KEYRING_PROVIDER UV_OFFLINE UV_HTTP_* UV_PYTHON_INSTALL_MIRROR UV_CONFIG_FILE
    UV_CACHE_DIR XDG_CONFIG_HOME XDG_CACHE_HOME"""
_PASSED_ON = f"{_PROXY} {_CERTIFICATES} {_PACKAGE_INDEXES}".split()


def for_outside_command() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name.upper(), pattern) for pattern in _PASSED_ON)
    }
