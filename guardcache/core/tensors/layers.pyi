from guardcache.core.exprs import ExprNodeBase
from guardcache.core.nodes import GuardNodeBase

def group_checks(
    nodes: list[GuardNodeBase], source: ExprNodeBase, model: object
) -> list[GuardNodeBase]: ...
