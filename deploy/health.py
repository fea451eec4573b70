"""`python health.py PORT` ends with status 0 if the Dask node on this host answers on that HTTP port.

It imports nothing of Dask, which would cost seconds at every check.
"""

import sys
from http.client import HTTPConnection

if __name__ == "__main__":
    node = HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=8)
    try:
        node.request("GET", "/health")
        status = node.getresponse().status
    except OSError as error:
        sys.exit(f"No answer: {error}")
    sys.exit(0 if status == 200 else f"HTTP status {status}")
