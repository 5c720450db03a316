import numpy as np

SERVICES: dict[str, int]
NUMBER: int
SCALAR: int
VIEW: int
OWNER: int
C_ORDER: int
F_ORDER: int
DENSE_ROWS: int
STRIDED: int

def inner_loop(ufunc: np.ufunc, types: tuple[int, ...]) -> tuple[int, int] | None: ...
def layouts(values: tuple[object, ...], minds_overlap: bool) -> tuple[int, ...]: ...
def use_threads(count: int) -> None: ...
def pack(*values: object) -> tuple[tuple[object, ...]]: ...
