from guardcache.core.records import TimeSplit

class Times:
    def read(self) -> TimeSplit: ...
