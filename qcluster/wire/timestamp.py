"""Apart from tables.py because mypyc cannot compile a subclass of int."""


class Timestamp(int):
    """Seconds since 1970, which a field table keeps apart from other integers."""

    __slots__ = ()
