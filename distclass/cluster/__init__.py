"""Finding or starting a Dask cluster, and running graphs on it."""

from distclass.cluster.connect import ClusterOptions, connect
from distclass.cluster.local import local_client, refuse_unguarded_script
from distclass.cluster.runner import ClusterRunner, Runner

__all__ = ["ClusterOptions", "ClusterRunner", "Runner", "connect", "local_client", "refuse_unguarded_script"]
