"""The compiled core: expressions, guards, the tree, the cache and the dispatcher.

The rest of the package finds here what the stubs of these modules declare, so a new guard or
expression needs no line of its own. Outside programs use `guardcache`, `guardcache.guards` and
`guardcache.exprs`.
"""

# ruff: noqa: F403
from guardcache.core.cache import *
from guardcache.core.dispatcher import *
from guardcache.core.exprs import *
from guardcache.core.frame import *
from guardcache.core.guard import *
from guardcache.core.guards.arrays import *
from guardcache.core.guards.bases import *
from guardcache.core.guards.composite import *
from guardcache.core.guards.fields import *
from guardcache.core.guards.objects import *
from guardcache.core.guards.values import *
from guardcache.core.handler import *
from guardcache.core.handover import *
from guardcache.core.internal import *
from guardcache.core.launch import *
from guardcache.core.nodes import *
from guardcache.core.operators import *
from guardcache.core.reflection import *
from guardcache.core.tensors.classes import *
from guardcache.core.tensors.guards import *
from guardcache.core.tensors.nodes import *
from guardcache.core.tree import *
