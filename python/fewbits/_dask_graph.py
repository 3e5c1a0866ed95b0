"""A second reading of a Dask array.

dask.graph_manipulation.bind has this job, but loses the tasks of a rechunked array.
"""

from typing import Any

import dask.array as da
from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.graph_manipulation import checkpoint
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef


def _first(value: Any, _: Any) -> Any:
    return value


def read_again(x: da.Array, after: da.Array) -> da.Array:
    """x under new keys, whose tasks start only once `after` is known. Stored chunks are shared."""
    barrier = checkpoint(after)
    graph = dict(x.__dask_graph__())
    tasks = {k: t for k, t in convert_legacy_graph(graph).items() if not isinstance(t, DataNode)}
    # A cluster finds the tasks of its shuffles by their keys, and keeps their chunks on disk.
    is_shuffled = any(type(task).__module__.startswith("distributed.") for task in tasks.values())
    if is_shuffled or not tasks:
        return x

    def renamed(key: Any) -> Any:
        return (renamed(key[0]), *key[1:]) if isinstance(key, tuple) else f"{key}-{after.name}"

    keys = {key: renamed(key) for key in tasks}
    layer = {key: value for key, value in graph.items() if key not in tasks}
    for key, task in tasks.items():
        if task.dependencies & keys.keys():
            layer[keys[key]] = task.substitute(keys, key=keys[key])
        else:
            layer[keys[key]] = Task(keys[key], _first, task, TaskRef(barrier.key))
    for key in set(flatten(x.__dask_keys__())) - tasks.keys():
        layer[renamed(key)] = Alias(renamed(key), key)
    name = renamed(x.name)
    whole = HighLevelGraph.from_collections(name, layer, dependencies=[barrier])
    return da.Array(whole, name, x.chunks, meta=x._meta)
