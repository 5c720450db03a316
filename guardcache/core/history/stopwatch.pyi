from typing import final

from guardcache.core.records import TimeSplit

@final
class Total: ...

@final
class Times:
    def read(self) -> TimeSplit: ...

@final
class Stopwatch: ...

@final
class Span: ...
