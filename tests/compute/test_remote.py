"""Ways of naming a cluster that are refused before any connection is tried."""

import dask
import pytest

from distclass.compute.clusters import connect
from distclass.errors import InputError
from distclass.options.declared import Cluster
from distclass.options.parsing import parse

NO_SUCH_KEYS = {
    "distributed.comm.tls.ca-file": "absent/ca.pem",
    "distributed.comm.tls.client.cert": "absent/client.pem",
}


@pytest.mark.parametrize(
    ("address", "config", "message"),
    [
        ("127.0.0.1", {}, "should be tcp://HOST:PORT"),
        ("tcp://127.0.0.1:port", {}, "should be tcp://HOST:PORT"),
        ("http://127.0.0.1:1", {}, "should be tcp://HOST:PORT"),
        ("tls://127.0.0.1:1", {}, "needs TLS keys"),
        ("tls://127.0.0.1:1", NO_SUCH_KEYS, "keys cannot be loaded"),
        ("tcp://127.0.0.1:1", {"distributed.comm.require-encryption": True}, "should begin with tls://"),
    ],
)
def test_an_unusable_address(address, config, message):
    options = parse(Cluster, {"scheduler": address})
    with dask.config.set(config), pytest.raises(InputError, match=message), connect(options):
        pass


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file.*Start the scheduler"), ("", "cannot be read as"), ("[]", "cannot be read as")],
)
def test_an_unusable_scheduler_file(tmp_path, content, message):
    if content is not None:
        (tmp_path / "file").write_text(content)
    with (
        pytest.raises(InputError, match=message),
        connect(parse(Cluster, {"scheduler_file": tmp_path / "file"})),
    ):
        pass
